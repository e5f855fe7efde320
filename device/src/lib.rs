//! Devices, streams, variables and kernels.
