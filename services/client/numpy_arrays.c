// The Python binding's loop over NumPy arrays, for which Python takes half a microsecond each.
//
// It is called with the GIL. It needs no headers of Python's or NumPy's and no build for each of
// their versions, since it keeps to Python's stable ABI and to the fields that NumPy's inline
// accessors read in 1.x and 2.x (PyArrayObject_fields and PyArray_Descr in ndarraytypes.h).
#include <string.h>
#include <sys/types.h>

#include "services/client/weighpoint.h"

typedef struct python_object python_object;

// NOLINTBEGIN(readability-identifier-naming)
ssize_t PyList_Size(python_object *list);
python_object *PyList_GetItem(python_object *list, ssize_t index);
const char *PyUnicode_AsUTF8AndSize(python_object *text, ssize_t *size);
void PyErr_Clear(void);
// NOLINTEND(readability-identifier-naming)

// These two begin with the last field of an object's head, whose size depends on Python's build.
typedef struct numpy_dtype {
  python_object *type, *scalar_type;
  char kind, code, byte_order;
} numpy_dtype;

typedef struct numpy_array {
  python_object *type;
  void *data;
  int rank;
  const ssize_t *sizes, *strides;
  python_object *base, *dtype;
  int flags;
} numpy_array;

enum { NUMPY_CONTIGUOUS = 0x1, NUMPY_ALIGNED = 0x100, NUMPY_WRITABLE = 0x400 };

typedef struct numpy_facts {
  python_object *ndarray;
  size_t type_offset;  // in any object
} numpy_facts;

static bool describe_array(const numpy_facts *facts, python_object *value, int needed_flags,
                           wp_tensor *tensor) {
  const numpy_array *array = (void *)((char *)value + facts->type_offset);
  if (array->type != facts->ndarray || (array->flags & needed_flags) != needed_flags ||
      array->rank > WP_MAX_RANK) {
    return false;
  }
  const numpy_dtype *dtype = (void *)((char *)array->dtype + facts->type_offset);
  if ((dtype->code != 'f' && dtype->code != 'e') || dtype->byte_order == '>') return false;
  tensor->data = array->data;
  tensor->dtype = dtype->code == 'f' ? WP_FP32 : WP_FP16;
  tensor->rank = (uint32_t)array->rank;
  for (int axis = 0; axis < array->rank; axis++) tensor->shape[axis] = array->sizes[axis];
  return true;
}

static bool describe_name(python_object *name, wp_tensor *tensor) {
  ssize_t size;
  tensor->name = PyUnicode_AsUTF8AndSize(name, &size);
  if (!tensor->name) PyErr_Clear();
  return tensor->name && strlen(tensor->name) == (size_t)size;
}

// Fills `tensors` from two lists of its length, from `start` on and for as long as they hold plain
// names and arrays that can be used in place. Returns where it stopped. The tensors point into the
// lists' items.
__attribute__((visibility("default"))) ssize_t wp_describe_arrays(const numpy_facts *facts,
                                                                  python_object *names,
                                                                  python_object *values,
                                                                  ssize_t start, bool writable,
                                                                  wp_tensor *tensors) {
  int needed_flags = NUMPY_CONTIGUOUS | NUMPY_ALIGNED | (writable ? NUMPY_WRITABLE : 0);
  ssize_t count = PyList_Size(values);
  ssize_t index = start;
  while (index < count &&
         describe_array(facts, PyList_GetItem(values, index), needed_flags, &tensors[index]) &&
         describe_name(PyList_GetItem(names, index), &tensors[index])) {
    index++;
  }
  return index;
}
