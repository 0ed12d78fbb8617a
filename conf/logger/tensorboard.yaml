# tensorboard --logdir runs
_target_: spreadlab.training.loggers.TensorBoardRunLogger
save_dir: ${run_dir}
