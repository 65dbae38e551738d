"""A fit, from the user's data to the fitted attributes.

`fitting` is the procedure. `weights` and `problem` turn y and the weights into what kernels take, `growing` grows the
trees at one of the `sites`, and `out_of_bag` scores them. `history` is what a forest remembers of its fits, and
`training_rows` uses that to recognise the same rows later.
"""
