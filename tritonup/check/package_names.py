"""What is known offline of popular Python packages: the modules that each one makes importable."""

from collections.abc import Iterable
from dataclasses import dataclass

# The line for a module whose package has another name.
_RENAMED = {
    "cv2": "opencv-python-headless",
    "PIL": "pillow",
    "sklearn": "scikit-learn",
    "skimage": "scikit-image",
    "yaml": "pyyaml",
    "bs4": "beautifulsoup4",
    "dateutil": "python-dateutil",
    "dotenv": "python-dotenv",
    "faiss": "faiss-cpu",
    "fitz": "pymupdf",
    "grpc": "grpcio",
    "markdown_it": "markdown-it-py",
    "magic": "python-magic",
    "ffmpeg": "ffmpeg-python",
    "whisper": "openai-whisper",
    "open_clip": "open-clip-torch",
    "llama_cpp": "llama-cpp-python",
    "pkg_resources": "setuptools<81",
    "distutils": "setuptools",
    "google.protobuf": "protobuf",
    "tritonclient.http": "tritonclient[http]",
    "tritonclient.grpc": "tritonclient[grpc]",
}
# Packages that install nothing else, but for NumPy, each with its modules.
_ALONE = {
    **{name: name for name in ("numpy", "scipy", "av", "einops", "sentencepiece", "safetensors")},
    **{name: name for name in ("six", "regex", "packaging", "psutil", "pyarrow", "orjson", "tqdm")},
    **dict.fromkeys(("opencv-python", "opencv-python-headless"), "cv2"),
    **dict.fromkeys(("opencv-contrib-python", "opencv-contrib-python-headless"), "cv2"),
    "pillow": "PIL",
    "pyyaml": "yaml",
    "protobuf": "google",
}
_TORCH = "torch functorch torchgen triton nvidia cuda"
_TRANSFORMERS = "transformers tokenizers safetensors huggingface_hub kernels"
# Packages that install others too, each with the large modules that it then has.
_WITH_OTHERS = {
    **{name: name for name in ("pandas", "onnx", "onnxruntime", "requests", "pydantic", "jinja2")},
    **{name: name for name in ("tiktoken", "joblib", "httpx", "openai", "fastapi")},
    "boto3": "boto3 botocore s3transfer jmespath",
    "huggingface-hub": "huggingface_hub",
    "lightgbm": "lightgbm scipy",
    "onnxruntime-gpu": "onnxruntime",
    "scikit-learn": "sklearn scipy",
    "sentence-transformers": f"sentence_transformers sklearn scipy PIL {_TORCH} {_TRANSFORMERS}",
    "soundfile": "soundfile cffi pycparser",
    "skops": "skops sklearn scipy prettytable",
    "tokenizers": "tokenizers huggingface_hub",
    "torch": _TORCH,
    "torchaudio": f"torchaudio {_TORCH}",
    "timm": f"timm torchvision PIL safetensors huggingface_hub {_TORCH}",
    "torchvision": f"torchvision PIL {_TORCH}",
    "transformers": _TRANSFORMERS,
    "tritonclient": "tritonclient rapidjson",
    "nvidia-pytriton": "pytriton tritonclient rapidjson zmq grpc gevent geventhttpclient greenlet "
    "aiohttp attr attrs brotli multidict yarl sh wrapt typing_inspect mypy_extensions zope",
}
# Which of these come along changes from one version of a package to the next.
_SMALL = """
    annotated_doc annotated_types anyio certifi charset_normalizer click cloudpickle colorama
    coloredlogs dateutil distro distutils exceptiongroup filelock flatbuffers fsspec google h11
    hf_xet httpcore httpcore2 httpx httpx2 humanfriendly idna importlib_metadata jinja2 jiter joblib
    markdown_it markupsafe mdurl ml_dtypes mpmath narwhals networkx packaging pkg_resources pydantic
    pydantic_core pygments pytz regex requests rich setuptools shellingham six sniffio starlette
    sympy threadpoolctl tomli tomlkit tqdm truststore typer typing_extensions typing_inspection
    tzdata urllib3 wcwidth yaml zipp
"""
# Those of the rest that are imported under their own name.
_OTHERS = """
    accelerate albumentations catboost ctranslate2 datasets diffusers easyocr faster_whisper gensim
    imageio keras librosa loguru matplotlib mediapipe nltk numba omegaconf pdf2image peft polars
    pydub pypdf pytesseract pyzbar redis shapely soundfile spacy tensorflow timm torchaudio
    ultralytics vllm wandb xgboost
"""


@dataclass(frozen=True)
class Supply:
    """The top-level modules that some packages, or an image, have."""

    modules: frozenset[str] = frozenset()
    open_ended: bool = False
    """Whether it has others too, which are not known here."""

    def may_have(self, module: str) -> bool:
        return self.open_ended or module in self.modules

    def __or__(self, other: "Supply") -> "Supply":
        return Supply(self.modules | other.modules, self.open_ended or other.open_ended)


def supply_of(packages: Iterable[str]) -> Supply:
    """Each is a name in pip's normal form, with `[` after it if it asks for extras."""
    modules, open_ended = set[str](), False
    for package in set(packages):
        name = package.partition("[")[0]
        if name in _WITH_OTHERS:
            modules.update(_WITH_OTHERS[name].split(), _SMALL.split())
        else:
            renamed = (module for module, line in _RENAMED.items() if line == name)
            modules.update([_ALONE.get(name, name.replace("-", "_")), *renamed])
        open_ended = open_ended or not (package in _ALONE or package in _WITH_OTHERS)
    return Supply(frozenset(modules), open_ended)


def is_small(module: str) -> bool:
    """Whether so many packages install it that its absence from a list means nothing."""
    return module in _SMALL.split()


def requirement_for(module: str) -> str:
    """The line that installs a module, or nothing: a guess could name a stranger's package."""
    parts = module.split(".")
    if renamed := _RENAMED.get(".".join(parts[:2])) or _RENAMED.get(parts[0]):
        return renamed
    name = parts[0].replace("_", "-")
    known = name in _ALONE or name in _WITH_OTHERS or parts[0] in _OTHERS.split()
    return name if known or (is_small(parts[0]) and name != "google") else ""
