# Orthogonalised momentum for weight matrices and kernels, and Adam for the rest.
_target_: spreadlab.muon.Muon
betas: [0.7, 0.99]
eps: 1.0e-8
matrix_rate: 0.3 # the root mean square of a matrix's step, as a share of the learning rate
