package webgpu

import (
	"github.com/kiln/kiln/device/webgpu/internal/wgpu"
	"github.com/kiln/kiln/internal/device"
)

// Adapter is what a test may change of a device's hardware.
type Adapter = wgpu.Adapter

// OpenLesser opens the first adapter again, as if it had less to offer.
func OpenLesser(budget int, lessen func(*Adapter)) (device.Accelerator, error) {
	adapters, err := wgpu.Adapters()
	if err != nil {
		return nil, err
	}
	lesser := *adapters[0]
	lessen(&lesser)
	return newGPU("webgpu", &lesser, min(budget, budgetOf(&lesser)))
}
