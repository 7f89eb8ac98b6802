// Package wgpu binds as much of the wgpu-native library as computing needs.
//
// The library ends the process when it is handed an object whose making failed.
// So every call that makes one is checked before the object is used.
package wgpu

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"

	"github.com/kiln/kiln/internal/dynlib"
)

const (
	majorVersion = 27 // the layouts of structures differ between versions
	howToInstall = "install wgpu-native 27 (conda install -c conda-forge wgpu-native=27), or set KILN_WGPU to the folder that holds it"
)

// Kind is a kind of adapter.
type Kind uint32

// The kinds.
const (
	Discrete Kind = iota + 1
	Integrated
	CPU
)

// Adapter is a GPU, or a program that imitates one.
type Adapter struct {
	Name, Backend string
	Kind          Kind
	F64, Int64    bool
	Limits        Limits

	handle handle
}

// Adapters lists those of Vulkan and Metal, the most capable kind first.
var Adapters = sync.OnceValues(func() ([]*Adapter, error) {
	if err := load(); err != nil {
		return nil, err
	}
	defer withoutDeviceSelection()()
	// What is left of the budget is for the library's own needs, since it
	// cannot survive running out.
	extras := &instanceExtras{
		chained: chained{kind: typeInstanceExtras}, backends: instanceVulkan | instanceMetal,
		flags: instanceDiscardLabels, creationBudget: new(uint8(95)),
	}
	instance := api.CreateInstance(&instanceDescriptor{next: &extras.chained})
	handles := make([]handle, api.InstanceEnumerateAdapters(instance, nil, nil))
	if len(handles) == 0 {
		return nil, errors.New("no GPU has a Vulkan or Metal driver; install the Vulkan loader and your GPU's driver " +
			"(apt install libvulkan1 mesa-vulkan-drivers for AMD, Intel and software)")
	}
	api.InstanceEnumerateAdapters(instance, nil, &handles[0])
	var adapters []*Adapter
	for _, h := range handles {
		adapters = append(adapters, describe(h))
	}
	slices.SortStableFunc(adapters, func(a, b *Adapter) int { return cmp.Compare(a.rank(), b.rank()) })
	return adapters, nil
})

// withoutDeviceSelection turns off, outside a desktop session, the Vulkan layer with which Mesa puts the
// screen's GPU first: it complains on stderr if it cannot look for Wayland. Adapters sorts them anyway.
func withoutDeviceSelection() (restore func()) {
	const off = "NODEVICE_SELECT"
	if filepath.IsAbs(os.Getenv("XDG_RUNTIME_DIR")) || cmp.Or(os.Getenv(off), os.Getenv("MESA_VK_DEVICE_SELECT"), os.Getenv("DRI_PRIME")) != "" {
		return func() {}
	}
	os.Setenv(off, "1")
	return func() { os.Unsetenv(off) }
}

func load() error {
	if runtime.GOOS != "linux" && runtime.GOOS != "darwin" || runtime.GOARCH != "amd64" && runtime.GOARCH != "arm64" {
		return errors.New("calling wgpu-native without cgo works only on 64-bit Linux and macOS; use cpu or cuda")
	}
	search := dynlib.Search{Names: []string{"libwgpu_native.so"}, Variable: "KILN_WGPU", Folders: []string{"/usr/local/lib", "/opt/homebrew/lib"}}
	if runtime.GOOS == "darwin" {
		search.Names = []string{"libwgpu_native.dylib"}
	}
	library, err := search.Open()
	if err == nil {
		err = library.Bind("wgpu", &api)
	}
	if err != nil {
		return fmt.Errorf("%w; %s", err, howToInstall)
	}
	if major := api.GetVersion() >> 24; major != majorVersion {
		return fmt.Errorf("%s has the version %d; %s", library.Path, major, howToInstall)
	}
	return nil
}

func describe(h handle) *Adapter {
	var info adapterInfo
	api.AdapterGetInfo(h, &info)
	a := &Adapter{
		handle: h, Name: strings.TrimSpace(info.device.String()), Kind: info.kind,
		Backend: map[uint32]string{backendMetal: "Metal", backendVulkan: "Vulkan"}[info.backend],
		F64:     api.AdapterHasFeature(h, featureF64) != 0, Int64: api.AdapterHasFeature(h, featureInt64) != 0,
	}
	api.AdapterGetLimits(h, &a.Limits)
	return a
}

// rank puts hardware of an unknown kind before software.
func (a *Adapter) rank() Kind {
	if a.Kind == CPU {
		return ^Kind(0)
	}
	return a.Kind
}
