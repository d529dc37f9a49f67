import numpy as np
from pytriton.decorators import batch
from pytriton.model_config import Tensor


def bind(triton, name, compute):
    tensors = ([Tensor(name=one, dtype=np.float32, shape=(1,))] for one in "xy")
    triton.bind(name, batch(lambda x: {"y": compute(x)}), *tensors)
