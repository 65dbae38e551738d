"""A fit, from the user's data to a `FittedForest`.

`fitting` is the procedure, which takes `parameters` and runs on one of the `trainers`. `bagging` and `problem` turn y
and the weights into what kernels take, and `growing` grows the trees. `accumulators` add up their out-of-bag votes,
which `out_of_bag` scores. `training_rows` recognises a fit's rows when the user brings them again.
"""
