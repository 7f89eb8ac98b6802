package wgpu

import (
	"regexp"
	"runtime"
)

// Pipeline is a compiled shader, which is freed once it is unreachable.
type Pipeline struct{ handles pipelineHandles }

type pipelineHandles struct{ pipeline, groupLayout handle }

// compileCalls recognises the errors of Compile, which name the call that failed.
var compileCalls = regexp.MustCompile(`wgpuDeviceCreate(ShaderModule|BindGroupLayout|PipelineLayout|ComputePipeline)\b`)

// Compile compiles a shader whose entry point is main. Its first binding is a
// uniform buffer, and the others are writable storage. Unlike the other methods
// it may be called at any time, though one that fails also fails those beside it.
func (d *Device) Compile(wgsl string, bindings int) (*Pipeline, error) {
	earlier := d.rejected.Load()
	code := &shaderSource{chained{kind: typeShaderSourceWGSL}, viewOf(wgsl)}
	module := api.DeviceCreateShaderModule(d.handle, &descriptor{next: &code.chained})
	defer api.ShaderModuleRelease(module)
	if err := d.rejected.Load(); err != earlier {
		return nil, *err
	}

	entries := make([]layoutEntry, bindings)
	for i := range entries {
		entries[i] = layoutEntry{binding: uint32(i), visibility: stageCompute, bufferType: bindingStorage}
	}
	entries[0].bufferType = bindingUniform
	groupLayout := api.DeviceCreateBindGroupLayout(d.handle, listOf(entries...))
	layout := api.DeviceCreatePipelineLayout(d.handle, listOf(groupLayout))
	defer api.PipelineLayoutRelease(layout)
	pipeline := api.DeviceCreateComputePipeline(d.handle, &pipelineDescriptor{layout: layout, module: module, entryPoint: viewOf("main")})
	p := &Pipeline{pipelineHandles{pipeline, groupLayout}}
	runtime.AddCleanup(p, func(h pipelineHandles) {
		api.ComputePipelineRelease(h.pipeline)
		api.BindGroupLayoutRelease(h.groupLayout)
	}, p.handles)
	if err := d.rejected.Load(); err != earlier {
		return nil, *err
	}
	return p, nil
}

// Dispatch is a run of a pipeline. The sizes of its bindings are rounded up to
// whole words.
type Dispatch struct {
	Pipeline *Pipeline
	Bindings []Range
	Groups   int
}

// Submit queues dispatches as one command buffer. Each sees what those before
// it have written.
func (d *Device) Submit(dispatches []Dispatch) error {
	defer runtime.KeepAlive(dispatches)
	if err := d.makeRoom(0); err != nil {
		return err
	}
	return d.submit(func(encoder handle) {
		pass := api.CommandEncoderBeginComputePass(encoder, nil)
		defer api.ComputePassEncoderRelease(pass)
		var entries []bindGroupEntry
		for _, run := range dispatches {
			entries = entries[:0]
			for i, r := range run.Bindings {
				r.Size = wholeWords(max(r.Size, 1))
				entries = append(entries, bindGroupEntry{binding: uint32(i), Range: r})
			}
			h := run.Pipeline.handles
			group := api.DeviceCreateBindGroup(d.handle, &bindGroupDescriptor{layout: h.groupLayout, count: len(entries), entries: &entries[0]})
			api.ComputePassEncoderSetPipeline(pass, h.pipeline)
			api.ComputePassEncoderSetBindGroup(pass, 0, group, 0, nil)
			api.ComputePassEncoderDispatchWorkgroups(pass, uint32(run.Groups), 1, 1)
			api.BindGroupRelease(group)
		}
		api.ComputePassEncoderEnd(pass)
	})
}
