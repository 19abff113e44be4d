"""Names that tests use on the way to their subject, and words that name an API only by chance."""

from npumatrix.inside.linking import leaf

# Nothing in these packages is ever what a test is about.
_TEST_SUPPORT = (
    "torch.testing._internal.",
    "torch_npu.testing.",
    "torch_npu.contrib.transfer_to_npu.",
    "torch._dynamo.test_case.",
    "torch._dynamo.testing.",
    "torch._inductor.test_case.",
    *("unittest.", "pytest.", "numpy.testing."),
    *("os.", "sys.", "subprocess.", "shutil.", "tempfile.", "pathlib.", "importlib.", "types.", "time.", "warnings."),
)

# How tests make their inputs, move them, and look at their results.
_FACTORIES = "tensor Tensor ones zeros empty full rand randn randint arange ones_like zeros_like randn_like from_numpy"
_DTYPES = (
    "dtype float double half int long bool bfloat16 float16 float32 float64 int8 int16 int32 int64 uint8 "
    "complex64 complex128"
)
_CONSTANTS = (
    "nan inf pi e strided sparse_coo sparse_csr sparse_csc sparse_bsr sparse_bsc "
    "preserve_format contiguous_format channels_last channels_last_3d "
    "FloatTensor DoubleTensor HalfTensor IntTensor LongTensor ByteTensor BoolTensor"
)
_CHECKS = "equal allclose isclose all any is_tensor testing.assert_close"
_SETTING_UP = "device Size manual_seed no_grad nn.Module nn.Parameter nn.Sequential nn.Module.forward"
_ON_TENSORS = (
    "to cpu npu cuda float double half int long bool item tolist numpy clone detach contiguous shape size dim numel "
    "device dtype data grad requires_grad requires_grad_ backward all any equal is_npu is_cuda type"
)
_ON_DEVICES = "is_available device_count current_device set_device synchronize empty_cache manual_seed get_device_name"
_ON_ACCELERATORS = "current_accelerator is_available device_count"


def _below(owner: str, *lists: str) -> list[str]:
    return [f"{owner}.{name}" for name in " ".join(lists).split()]


_EVERYDAY = frozenset(
    [
        *_below("torch", _FACTORIES, _DTYPES, _CONSTANTS, _CHECKS, _SETTING_UP),
        *_below("torch.Tensor", _ON_TENSORS),
        *_below("torch.npu", _ON_DEVICES),
        *_below("torch.cuda", _ON_DEVICES),
        *_below("torch_npu.npu", _ON_DEVICES),
        *_below("torch.accelerator", _ON_ACCELERATORS),
    ]
)

# APIs are called these, but in the name of a test each is more often an English word.
_COMMON_WORDS = frozenset(
    """
    add all any append apply args backward bool call check clear clone close code compile contiguous copy count cpu
    cuda data default device dim double dtype empty enabled equal eval event float format forward full function get
    grad graph half index init input insert int item items keys layout list load long max mean min mode module modules
    name names negative nested new node npu ones output parameter parameters pop positive random range record register
    remove repeat reset run sample save scalar select set shape size split start state step stop storage stream sum
    take tensor to trace train type update value values view wait where wrap zero zeros
    """.split()  # noqa: SIM905
)


def is_test_support(api: str) -> bool:
    return f"{api}.".startswith(_TEST_SUPPORT)


def is_everyday(api: str) -> bool:
    """Return whether most tests use an API, whatever they are about."""
    return api in _EVERYDAY


def is_common_word(api: str) -> bool:
    """Return whether an API's name would say little in the name of a test, as in `test_load_balancing`."""
    return leaf(api).strip("_").lower() in _COMMON_WORDS
