accelerator: auto # cpu or cuda
precision: auto # float32 or bfloat16; auto takes bfloat16 where it is native
compile: auto # true or false; auto compiles on a GPU
capture: true # on a GPU, record the training step once and replay it as a CUDA graph

# These go to Lightning's Trainer.
gradient_clip_val: null
gradient_clip_algorithm: null # norm, unless it is value
profiler: null # simple, advanced or pytorch
fast_dev_run: null # true takes one step and one validation batch, and writes nothing
detect_anomaly: null
