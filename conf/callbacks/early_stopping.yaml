early_stopping:
  _target_: pytorch_lightning.callbacks.EarlyStopping
  monitor: validation_loss # a column of history.csv
  mode: ${direction:${.monitor},min,max} # max for a bound
  patience: 10 # epochs that have that column
  min_delta: 0.0
  strict: false # validation_fid is not measured in every epoch; a misspelt name is refused earlier
