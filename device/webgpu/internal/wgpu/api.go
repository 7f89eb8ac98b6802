package wgpu

import (
	"structs"
	"unsafe"
)

// The declarations of webgpu.h and wgpu.h that are used, as of version 27.

// handle is a pointer to one of the library's objects.
type handle = uintptr

var api struct {
	GetVersion                func() uint32
	CreateInstance            func(*instanceDescriptor) handle
	InstanceEnumerateAdapters func(instance handle, options unsafe.Pointer, adapters *handle) uintptr

	AdapterGetInfo       func(handle, *adapterInfo) uint32
	AdapterGetLimits     func(handle, *Limits) uint32
	AdapterHasFeature    func(adapter handle, feature uint32) uint32
	AdapterRequestDevice func(handle, *deviceDescriptor, callbackInfo) uint64

	DeviceCreateBindGroup       func(handle, *bindGroupDescriptor) handle
	DeviceCreateBindGroupLayout func(handle, *listDescriptor[layoutEntry]) handle
	DeviceCreateBuffer          func(handle, *bufferDescriptor) Buffer
	DeviceCreateCommandEncoder  func(device handle, descriptor unsafe.Pointer) handle
	DeviceCreateComputePipeline func(handle, *pipelineDescriptor) handle
	DeviceCreatePipelineLayout  func(handle, *listDescriptor[handle]) handle
	DeviceCreateShaderModule    func(handle, *descriptor) handle
	DeviceGetQueue              func(handle) handle
	DevicePoll                  func(device handle, wait uint32, submission *uint64) uint32

	BufferGetConstMappedRange func(b Buffer, offset, size int) *byte
	BufferMapAsync            func(b Buffer, mode uint64, offset, size int, callback callbackInfo) uint64
	BufferUnmap               func(Buffer)

	CommandEncoderBeginComputePass   func(encoder handle, descriptor unsafe.Pointer) handle
	CommandEncoderCopyBufferToBuffer func(encoder handle, from Buffer, fromOffset int, to Buffer, toOffset, size int)
	CommandEncoderFinish             func(encoder handle, descriptor unsafe.Pointer) handle

	ComputePassEncoderDispatchWorkgroups func(pass handle, x, y, z uint32)
	ComputePassEncoderEnd                func(handle)
	ComputePassEncoderSetBindGroup       func(pass handle, index uint32, group handle, offsetCount int, offsets *uint32)
	ComputePassEncoderSetPipeline        func(pass, pipeline handle)

	QueueSubmit      func(queue handle, count int, commands *handle)
	QueueWriteBuffer func(queue handle, b Buffer, offset int, data *byte, size int)

	BufferRelease func(Buffer)

	BindGroupRelease, BindGroupLayoutRelease, CommandBufferRelease, CommandEncoderRelease         func(handle)
	ComputePassEncoderRelease, ComputePipelineRelease, PipelineLayoutRelease, ShaderModuleRelease func(handle)
}

const (
	typeShaderSourceWGSL = 2
	typeInstanceExtras   = 0x30006

	instanceVulkan, instanceMetal = 1 << 0, 1 << 2
	instanceDiscardLabels         = 1 << 2
	backendMetal, backendVulkan   = 5, 6

	featureF64, featureInt64 = 0x3001d, 0x30026

	usageMapRead, usageCopyFrom, usageCopyTo, usageUniform, usageStorage = 1, 4, 8, 0x40, 0x80

	bindingUniform, bindingStorage = 2, 3
	stageCompute                   = 4
	mapRead                        = 1
	callbackSpontaneous            = 3
	statusSuccess                  = 1
)

type stringView struct {
	_      structs.HostLayout
	data   *byte
	length int
}

func viewOf(s string) stringView { return stringView{data: unsafe.StringData(s), length: len(s)} }

func (v stringView) String() string { return string(unsafe.Slice(v.data, v.length)) }

type chained struct {
	_    structs.HostLayout
	next unsafe.Pointer
	kind uint32
}

// descriptor is how most descriptors begin.
type descriptor struct {
	_     structs.HostLayout
	next  *chained
	label stringView
}

type listDescriptor[T any] struct {
	_       descriptor
	count   int
	entries *T
}

func listOf[T any](entries ...T) *listDescriptor[T] {
	return &listDescriptor[T]{count: len(entries), entries: &entries[0]}
}

type instanceDescriptor struct {
	_    structs.HostLayout
	next *chained
	_    [3]uint64 // capabilities
}

type instanceExtras struct {
	chained
	backends, flags uint64
	_               [5]uint64 // for Direct3D and OpenGL
	// The percentages of the driver's memory budget from which making a buffer
	// fails, and from which the device is given up.
	creationBudget, _ *uint8
}

type adapterInfo struct {
	_                                         structs.HostLayout
	_                                         unsafe.Pointer
	vendor, architecture, device, description stringView
	backend                                   uint32
	kind                                      Kind
	_                                         [2]uint32 // PCI numbers
}

// Limits are those of an adapter.
type Limits struct {
	_                  structs.HostLayout
	_                  unsafe.Pointer
	_                  [11]uint32
	StorageBuffers     uint32 // in one shader
	_                  [2]uint32
	UniformBytes       uint64
	BindingBytes       uint64
	_                  [3]uint32
	BufferBytes        uint64
	_                  [5]uint32
	WorkgroupBytes     uint32
	Invocations        uint32
	InvocationsX       uint32
	_                  [2]uint32
	GroupsPerDimension uint32
}

// callbackInfo is passed by value, so it is declared as purego can pass it.
type callbackInfo struct {
	_                             structs.HostLayout
	next, mode, callback, user, _ uintptr
}

type deviceDescriptor struct {
	_            descriptor
	featureCount int
	features     *uint32
	limits       *Limits
	_            descriptor // of the queue
	lost         callbackInfo
	uncaptured   struct{ _, callback, user, _ uintptr }
}

type bufferDescriptor struct {
	_     descriptor
	usage uint64
	size  int
	_     uint32 // mapped at creation
}

type shaderSource struct {
	chained
	code stringView
}

type layoutEntry struct {
	_          structs.HostLayout
	_          unsafe.Pointer
	binding    uint32
	visibility uint64
	_          unsafe.Pointer
	bufferType uint32
	_          [9]uint64 // the least size, and the layouts of samplers and textures
}

type pipelineDescriptor struct {
	_          descriptor
	layout     handle
	_          unsafe.Pointer
	module     handle
	entryPoint stringView
	_          [2]uintptr // constants
}

type bindGroupDescriptor struct {
	_       descriptor
	layout  handle
	count   int
	entries *bindGroupEntry
}

type bindGroupEntry struct {
	_       structs.HostLayout
	_       unsafe.Pointer
	binding uint32
	Range
	_ [2]handle // a sampler and a texture
}
