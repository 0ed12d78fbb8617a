accelerator: auto # cpu or cuda
precision: auto # float32 or bfloat16; auto takes bfloat16 where it is native
compile: auto # true or false; auto compiles on a GPU
capture: true # on a GPU, record the training step once and replay it as a CUDA graph
