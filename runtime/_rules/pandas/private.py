"""The names of pandas' private helpers that get special treatment. If pandas renames one, it is
treated as any other compiled code."""

from ..._graph.words import words

# These keep an array or an object, or slice it.
STORING = words(
    "Block BlockManager BlockValuesRefs NDArrayBacked NDFrameIndexerBase __init__ __new__ "
    "_rebuild_blknos_and_blklocs _simple_new add_index_reference add_reference get_slice "
    "getitem_block_index has_reference slice_block_rows"
)
# These say whether to use bottleneck or numexpr, which are compiled.
ACCELERATING = words("_bn_ok_dtype _can_use_numexpr")
# Python functions that have a rule. Other Python functions are followed, even if they share a
# kernel's name.
REPLACED = words("nanstd")
# These look only at types, dtypes and shapes.
LOOKING = words(
    "dtypes_all_equal infer_dtype is_all_arraylike is_bool is_bool_array is_bool_list is_complex "
    "is_decimal is_float is_float_array is_int_or_none is_integer is_integer_array "
    "is_integer_float_array is_iterator is_list_like is_np_dtype is_pyarrow_array is_scalar "
    "is_string_array"
)
