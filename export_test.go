package kiln

import (
	"github.com/kiln/kiln/internal/cpu/cputest"
	"github.com/kiln/kiln/internal/device"
)

// Guarded returns the device with poisoned memory and guard zones around it.
func (d *Device) Guarded() *Device {
	config := d.config
	config.Device = cputest.Guard(config.Device.(device.Launcher))
	return intern(config)
}
