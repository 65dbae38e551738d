"""What a forest tells about its data: importances, proximities, and the estimators built on those."""
