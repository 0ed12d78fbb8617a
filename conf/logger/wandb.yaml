_target_: spreadlab.training.loggers.WandbRunLogger
save_dir: ${run_dir}
project: ${oc.env:WANDB_PROJECT,spreadlab}
group: ${experiment}
entity: null
offline: false # it is offline anyway when there is no API key
