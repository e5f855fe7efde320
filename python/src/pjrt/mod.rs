//! The PJRT plugin: the C interface through which JAX reaches a backend.

mod abi;
mod buffer;
mod client;
mod division;
mod error;
mod event;
mod executable;
mod interrupt;
mod layouts;
mod memory;
pub mod mpi;
mod placement;
mod profiler;
mod program;
mod topology;

use abi::{Extension, Function};
pub use abi::{Span, Versioned};
pub use client::Client;
use client::{empty, nothing, one, yes};

/// The major and minor version of the interface that the table follows.
const VERSION: [i32; 2] = [0, 112];

#[repr(C)]
pub struct Api {
    version: Versioned<[i32; 2]>,
    functions: [Function; FUNCTIONS.len()],
}

#[unsafe(export_name = "GetPjrtApi")]
pub extern "C" fn api() -> &'static Versioned<Api> {
    static API: Versioned<Api> = Versioned::extended(
        Api { version: Versioned::new(VERSION), functions: *FUNCTIONS.first_chunk().unwrap() },
        &LAYOUTS.head,
    );
    &API
}

/// Lists the header's functions in its order, each with what implements it, if anything does.
macro_rules! table {
    ($($name:ident $(= $function:path)?,)*) => { &[$(table!(@ $name $($function)?),)*] };
    (@ $name:ident $function:path) => { $function };
    (@ $name:ident) => {{
        extern "C" fn refuse(_: *mut std::ffi::c_void) -> Option<Box<error::Error>> {
            Some(error::Error::new(luffer_hlo::unsupported!("Luffer does not implement PJRT_{}", stringify!($name))))
        }
        refuse
    }};
}

static LAYOUTS: Extension<7> = Extension::new(
    4,
    Some(&SHARDINGS.head),
    table! {
        Layouts_MemoryLayout_Destroy = nothing,
        Layouts_MemoryLayout_Serialize = layouts::serialize,
        Layouts_PJRT_Client_GetDefaultLayout = layouts::default,
        Layouts_PJRT_Buffer_MemoryLayout = layouts::of_buffer,
        Layouts_PJRT_Topology_GetDefaultLayout = layouts::default,
        Layouts_PJRT_Executable_GetOutputLayouts = layouts::of_outputs,
        Layouts_PJRT_Executable_GetParameterLayouts = layouts::of_parameters,
    },
);

static SHARDINGS: Extension<2> = Extension::new(
    19,
    Some(&profiler::EXTENSION.head),
    table! {
        Shardings_PJRT_Executable_ParameterShardings = executable::parameter_shardings,
        Shardings_PJRT_Executable_OutputShardings = executable::output_shardings,
    },
);

const FUNCTIONS: &[Function] = table! {
    Error_Destroy = error::destroy,
    Error_Message = error::message,
    Error_GetCode = error::code,
    Plugin_Initialize = nothing,
    Plugin_Attributes = client::plugin_attributes,
    Event_Destroy = event::destroy,
    Event_IsReady = event::is_ready,
    Event_Error = event::wait,
    Event_Await = event::wait,
    Event_OnReady = event::on_ready,
    Client_Create = topology::create,
    Client_Destroy = nothing,
    Client_PlatformName = client::platform_name,
    Client_ProcessIndex = topology::process,
    Client_PlatformVersion = client::platform_version,
    Client_Devices = topology::devices,
    Client_AddressableDevices = topology::local_devices,
    Client_LookupDevice = topology::look_up,
    Client_LookupAddressableDevice = topology::look_up_local,
    Client_AddressableMemories = topology::memories,
    Client_Compile = executable::compile,
    Client_DefaultDeviceAssignment = topology::default_assignment,
    Client_BufferFromHostBuffer = buffer::from_host_buffer,
    DeviceDescription_Id = topology::id,
    DeviceDescription_ProcessIndex = topology::process_of,
    DeviceDescription_Attributes = empty,
    DeviceDescription_Kind = client::platform_name,
    DeviceDescription_DebugString = topology::name,
    DeviceDescription_ToString = topology::string,
    Device_GetDescription = topology::description,
    Device_IsAddressable = topology::is_local,
    Device_LocalHardwareId = topology::local_id,
    Device_AddressableMemories = topology::memories_of,
    Device_DefaultMemory = topology::default_memory,
    Device_MemoryStats = client::memory_stats,
    Memory_Id = memory::id,
    Memory_Kind = memory::kind,
    Memory_DebugString = memory::kind,
    Memory_ToString = memory::kind,
    Memory_AddressableByDevices = memory::devices,
    Executable_Destroy = executable::destroy,
    Executable_Name = client::platform_name,
    Executable_NumReplicas = one,
    Executable_NumPartitions = executable::partition_count,
    Executable_NumOutputs = executable::output_count,
    Executable_SizeOfGeneratedCodeInBytes = executable::code_size,
    Executable_GetCostAnalysis = executable::cost,
    Executable_OutputMemoryKinds = executable::output_memory_kinds,
    Executable_OptimizedProgram = executable::listing,
    Executable_Serialize = executable::serialize,
    LoadedExecutable_Destroy = executable::destroy,
    LoadedExecutable_GetExecutable = executable::share,
    LoadedExecutable_AddressableDevices = executable::local_devices,
    LoadedExecutable_Delete = executable::delete,
    LoadedExecutable_IsDeleted = executable::is_deleted,
    LoadedExecutable_Execute = executable::execute,
    Executable_DeserializeAndLoad = executable::deserialize,
    LoadedExecutable_Fingerprint,
    Buffer_Destroy = buffer::destroy,
    Buffer_ElementType = buffer::element,
    Buffer_Dimensions = buffer::dimensions,
    Buffer_UnpaddedDimensions = buffer::dimensions,
    Buffer_DynamicDimensionIndices = empty,
    Buffer_GetMemoryLayout,
    Buffer_OnDeviceSizeInBytes = buffer::size,
    Buffer_Device = buffer::device,
    Buffer_Memory = buffer::memory,
    Buffer_Delete = buffer::delete,
    Buffer_IsDeleted = buffer::is_deleted,
    Buffer_CopyToDevice = buffer::copy,
    Buffer_ToHostBuffer = buffer::to_host_buffer,
    Buffer_IsOnCpu = yes,
    Buffer_ReadyEvent = buffer::ready_event,
    Buffer_UnsafePointer = buffer::address,
    Buffer_IncreaseExternalReferenceCount = buffer::add_external_reference,
    Buffer_DecreaseExternalReferenceCount = buffer::remove_external_reference,
    Buffer_OpaqueDeviceMemoryDataPointer = buffer::address,
    CopyToDeviceStream_Destroy,
    CopyToDeviceStream_AddChunk,
    CopyToDeviceStream_TotalBytes,
    CopyToDeviceStream_GranuleSize,
    CopyToDeviceStream_CurrentBytes,
    TopologyDescription_Create,
    TopologyDescription_Destroy,
    TopologyDescription_PlatformName,
    TopologyDescription_PlatformVersion,
    TopologyDescription_GetDeviceDescriptions,
    TopologyDescription_Serialize,
    TopologyDescription_Attributes,
    Compile,
    Executable_OutputElementTypes = executable::output_types,
    Executable_OutputDimensions = executable::output_dims,
    Buffer_CopyToMemory = buffer::copy_to_memory,
    Client_CreateViewOfDeviceBuffer,
    Executable_Fingerprint,
    Client_TopologyDescription,
    Executable_GetCompiledMemoryStats = executable::memory_stats,
    Memory_Kind_Id = memory::kind_id,
    ExecuteContext_Create,
    ExecuteContext_Destroy,
    Buffer_CopyRawToHost,
    AsyncHostToDeviceTransferManager_Destroy,
    AsyncHostToDeviceTransferManager_TransferData,
    Client_CreateBuffersForAsyncHostToDevice,
    AsyncHostToDeviceTransferManager_RetrieveBuffer,
    AsyncHostToDeviceTransferManager_Device,
    AsyncHostToDeviceTransferManager_BufferCount,
    AsyncHostToDeviceTransferManager_BufferSize,
    AsyncHostToDeviceTransferManager_SetBufferError,
    AsyncHostToDeviceTransferManager_AddMetadata,
    Client_DmaMap,
    Client_DmaUnmap,
    Client_CreateUninitializedBuffer,
    Client_UpdateGlobalProcessInfo = nothing,
    TopologyDescription_Deserialize,
    Client_CreateAliasBuffer,
    Client_FulfillAliasBuffer,
    LoadedExecutable_GetDeviceAssignment = executable::device_assignment,
    Client_CreateErrorBuffer,
    AsyncHostToDeviceTransferManager_TransferLiteral,
    Buffer_CopyRawToHostFuture,
    Device_PoisonExecution,
    Device_CreateAsyncTrackingEvent,
    AsyncTrackingEvent_Destroy,
    Executable_GetCompileOptions = executable::compile_options,
    Buffer_DonateWithControlDependency,
    Event_Create,
    Event_Set,
    Device_GetAttributes = client::device_attributes,
    Client_Load,
    LoadedExecutable_AddressableDeviceLogicalIds = executable::local_partitions,
    Buffer_Bitcast,
    Error_ForEachPayload = nothing,
    TopologyDescription_Fingerprint,
    Executable_ParameterMemoryKinds,
    Device_ClearMemoryStats,
    TopologyDescription_MakeCanonicalShapeForMemorySpace,
    TopologyDescription_GetMemorySpaceKindIds,
};
