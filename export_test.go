package kiln

import (
	"github.com/kiln/kiln/internal/cpu/cputest"
	"github.com/kiln/kiln/internal/device"
)

// Guarded returns the device with poisoned memory and guard zones around it,
// if the host can address that.
func (d *Device) Guarded() *Device {
	config := d.config
	if launcher, ok := config.Device.(device.Launcher); ok {
		config.Device = cputest.Guard(launcher)
	}
	return intern(config)
}
