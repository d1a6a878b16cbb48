// A driver with no GPU, which pretends to load the kernels that cuDNN has compiled. cuDNN makes no
// plan without that, nor unless it finds all the other functions.
#include <cuda_runtime_api.h>

#pragma GCC visibility push(default)

static char loaded;

int cuLibraryLoadData(void **library) {
  *library = &loaded;
  return cudaSuccess;
}

int cuLibraryGetKernel(void **kernel) { return cuLibraryLoadData(kernel); }

int cuLibraryUnload(void) { return cudaSuccess; }

int cuGetErrorString(int error, const char **text) {
  *text = error ? "there is no GPU" : "no error";
  return cudaSuccess;
}

#define REFUSE(name) \
  int cu##name(void) { return cudaErrorNoDevice; }
REFUSE(CtxGetCurrent)
REFUSE(CtxGetDevice)
REFUSE(CtxGetLimit)
REFUSE(CtxPopCurrent)
REFUSE(CtxPushCurrent)
REFUSE(DeviceGet)
REFUSE(DeviceGetAttribute)
REFUSE(DeviceGetCount)
REFUSE(DevicePrimaryCtxRelease)
REFUSE(DevicePrimaryCtxReset)
REFUSE(DevicePrimaryCtxRetain)
REFUSE(DriverGetVersion)
REFUSE(FuncGetAttribute)
REFUSE(FuncSetAttribute)
REFUSE(GetErrorName)
REFUSE(Init)
REFUSE(KernelGetAttribute)
REFUSE(KernelGetFunction)
REFUSE(KernelSetAttribute)
REFUSE(LaunchCooperativeKernel)
REFUSE(LaunchKernel)
REFUSE(LaunchKernelEx)
REFUSE(LibraryLoadFromFile)
REFUSE(LinkAddData)
REFUSE(LinkAddData_v2)
REFUSE(LinkAddFile_v2)
REFUSE(LinkComplete)
REFUSE(LinkCreate)
REFUSE(LinkCreate_v2)
REFUSE(LinkDestroy)
REFUSE(MemcpyDtoH_v2)
REFUSE(ModuleGetFunction)
REFUSE(ModuleGetGlobal_v2)
REFUSE(ModuleLoadData)
REFUSE(ModuleLoadDataEx)
REFUSE(ModuleLoadFatBinary)
REFUSE(ModuleUnload)
REFUSE(OccupancyMaxActiveBlocksPerMultiprocessor)
REFUSE(OccupancyMaxPotentialClusterSize)
REFUSE(StreamGetCtx)
REFUSE(StreamSynchronize)
REFUSE(TensorMapEncodeTiled)
