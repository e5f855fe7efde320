// Handlers of XLA's foreign function interface, as a package would write them.

#include <thread>

#include "xla/ffi/api/ffi.h"

namespace ffi = xla::ffi;

// y[i] = scale * x[i] + offsets[i % count] + the length of the label + the place in memory.
static ffi::Error Affine(ffi::Buffer<ffi::F32> x, ffi::ResultBuffer<ffi::F32> y, float scale,
                         ffi::Span<const int32_t> offsets, std::string_view label) {
  if (scale == 0) return ffi::Error::InvalidArgument("a scale of zero");
  for (size_t i = 0; i < x.element_count(); i++) {
    y->typed_data()[i] = scale * x.typed_data()[i] + offsets[i % offsets.size()] + label.size() + i;
  }
  return ffi::Error::Success();
}

XLA_FFI_DEFINE_HANDLER_SYMBOL(affine, Affine,
                              ffi::Ffi::Bind()
                                  .Arg<ffi::Buffer<ffi::F32>>()
                                  .Ret<ffi::Buffer<ffi::F32>>()
                                  .Attr<float>("scale")
                                  .Attr<ffi::Span<const int32_t>>("offsets")
                                  .Attr<std::string_view>("label"));

// Adds one to the first element of an aliased result, after it has returned.
static ffi::Future Bump(ffi::Buffer<ffi::F32>, ffi::ResultBuffer<ffi::F32> y) {
  ffi::Promise promise;
  ffi::Future future(promise);
  std::thread([promise, first = y->typed_data()]() mutable {
    *first += 1;
    promise.SetAvailable();
  }).detach();
  return future;
}

XLA_FFI_DEFINE_HANDLER_SYMBOL(bump, Bump, ffi::Ffi::Bind().Arg<ffi::Buffer<ffi::F32>>().Ret<ffi::Buffer<ffi::F32>>());
