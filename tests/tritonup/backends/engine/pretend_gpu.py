"""A `cuda:0` for torch's CPU build. It computes on the CPU, and refuses what CUDA would.

That is a mix of devices, NumPy on its tensors, memory beyond its size, and every call after an
index past a table. It runs none of CUDA's kernels, so it says nothing of their speed or faults.
"""

import ctypes
import weakref
from pathlib import Path

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

aten = torch.ops.aten
CUDA, CPU = torch.device("cuda:0"), torch.device("cpu")
ASSERTED = "CUDA error: device-side assert triggered\nCompile with `TORCH_USE_CUDA_DSA`."
_MOVES = (aten._to_copy, aten.to, aten.copy_)
# CUDA takes the indices of these from the CPU too, at the cost of a copy.
_INDEXING = (aten.index, aten.index_put_, aten.index_put)
_READS = (aten._local_scalar_dense, aten.item, aten.is_nonzero, aten.nonzero, aten.equal)


class OnGpu(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, held):
        layout = {"strides": held.stride(), "storage_offset": held.storage_offset()}
        with torch.inference_mode(held.is_inference()):
            tensor = cls._make_wrapper_subclass(
                cls, held.shape, dtype=held.dtype, device=CUDA, **layout
            )
        tensor.held = held
        return tensor

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        raise AssertionError("Only the thread that switched the GPU on may use it.")

    def __repr__(self):
        return f"OnGpu({list(self.shape)}, {self.dtype})"

    def numpy(self):
        raise TypeError("can't convert cuda:0 device type tensor to numpy.")

    def tolist(self):
        return self.cpu().tolist()


class Gpu(TorchDispatchMode):
    def __init__(self, capability=(8, 9), size=2**40):
        super().__init__()
        self.capability, self.size = capability, size
        self.used = self.peak = self.calls = self.waits = 0
        self.lost, self._storages, self._said = False, weakref.WeakSet(), ""

    @classmethod
    def _should_skip_dynamo(cls):
        return False  # Or torch would import its compiler, which takes seconds.

    def switch_on(self):
        """For good, in this thread."""
        _lend_cuda_the_cpus_guard()
        torch._C._set_only_lift_cpu_tensors(True)  # Else `torch.tensor` goes past this mode.
        torch.__future__.set_overwrite_module_params_on_conversion(True)
        torch.cuda._lazy_init = lambda: None
        torch.cuda.is_available = lambda: True
        torch.cuda.is_current_stream_capturing = lambda: False
        load = torch.jit.load  # It fills a GPU's tensors without a call that this mode sees.
        torch.jit.load = lambda file, map_location: _moved(load(file), map_location)
        self._have_torchscript_tell()
        torch.cuda.current_device = lambda: 0
        torch.cuda.get_device_capability = lambda device=None: self.capability
        torch.cuda.mem_get_info = lambda device=None: (self.size - self.used, self.size)
        torch.cuda.memory_allocated = lambda device=None: self.used
        torch.cuda.synchronize = lambda device=None: self._require_sound()
        return self.__enter__()

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        given, family = (args, kwargs or {}), operation.overloadpacket
        leaves = tree_leaves(given)
        tensors = [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]
        named = [leaf.type for leaf in leaves if isinstance(leaf, torch.device)]
        on_gpu = [tensor for tensor in tensors if isinstance(tensor, OnGpu)]
        if not on_gpu and "cuda" not in named:
            return operation(*args, **given[1])
        if family is aten._has_compatible_shallow_copy_type:
            return False  # So a module that is moved gets new parameters.
        assert family is aten.detach_ or torch.Tag.inplace_view not in operation.tags, operation
        self._require_sound()
        strays = [t for t in tensors if not isinstance(t, OnGpu) and t.ndim]
        indexes = family in _INDEXING and isinstance(args[0], OnGpu)
        if strays and family not in _MOVES and not indexes and not named:
            raise RuntimeError(f"Expected all tensors to be on the same device, in {operation}.")
        stays = named[0] == "cuda" if named else family is not aten.copy_ or args[0].is_cuda
        crosses = bool(strays) or not stays
        masks = indexes and any(
            t.dtype == torch.bool for t in tree_leaves(args[1]) if t is not None
        )
        self.calls += 1
        self.waits += crosses or masks or family in _READS
        args, kwargs = tree_map(_on_cpu, given)
        try:
            result = operation(*args, **kwargs)
        except IndexError:
            self.lost = True
            raise RuntimeError(ASSERTED) from None
        if family is aten.to and crosses:
            result = result.clone()
        same = {id(tensor.held): tensor for tensor in on_gpu}
        return tree_map(lambda each: self._kept(each, same), result) if stays else result

    def _kept(self, result, same):
        if not isinstance(result, torch.Tensor):
            return result
        if id(result) in same:
            return same[id(result)]
        if (storage := result.untyped_storage()) not in self._storages:
            if self.used + storage.nbytes() > self.size:
                self._said = "CUDA out of memory. Tried to allocate some."
                raise torch.OutOfMemoryError(self._said)
            self._storages.add(storage)
            self._count(storage.nbytes())
            weakref.finalize(storage, self._count, -storage.nbytes())
        return OnGpu(result)

    def _have_torchscript_tell(self):
        """Its errors end in CUDA's message, but it drops one that comes from Python."""
        call = torch.jit.RecursiveScriptModule._call_impl

        def told(*given, **named):
            self._said = ""
            try:
                return call(*given, **named)
            except RuntimeError as error:
                raise RuntimeError(f"{error}{self._said}") from None

        torch.jit.RecursiveScriptModule._call_impl = told

    def _count(self, change):
        self.used += change
        self.peak = max(self.peak, self.used)

    def _require_sound(self):
        if self.lost:
            raise RuntimeError(ASSERTED)


def _lend_cuda_the_cpus_guard():
    """torch selects a tensor's device before it works on it. For the CPU that does nothing."""
    library = ctypes.CDLL(str(Path(torch.__file__).parent / "lib/libc10.so"))
    guards = (ctypes.c_void_p * 2).in_dll(library, "_ZN3c104impl26device_guard_impl_registryE")
    guards[1] = guards[0]


def _moved(script, device):
    for module in script.modules():
        for name, tensor in module.named_parameters(recurse=False):
            setattr(module, name, tensor.detach().to(device))
    return script


def _on_cpu(leaf):
    if isinstance(leaf, torch.device):
        return CPU
    return leaf.held if isinstance(leaf, OnGpu) else leaf
