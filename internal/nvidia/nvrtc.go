package nvidia

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/kiln/kiln/internal/diskcache"
	"github.com/kiln/kiln/internal/dynlib"
)

const cacheBytes = 512 << 20

// Compiler turns CUDA C into machine code. It may be used concurrently.
type Compiler struct {
	Version string

	nvrtc struct {
		Version           func(major, minor *int32) int32
		GetErrorString    func(result int32) string
		CreateProgram     func(program *uintptr, source, name string, headers int32, texts, names uintptr) int32
		DestroyProgram    func(program *uintptr) int32
		CompileProgram    func(program uintptr, count int32, options []*byte) int32
		GetProgramLogSize func(program uintptr, size *uintptr) int32
		GetProgramLog     func(program uintptr, log []byte) int32
		GetCUBINSize      func(program uintptr, size *uintptr) int32
		GetCUBIN          func(program uintptr, code []byte) int32
	}
	cache   *diskcache.Cache // nil if there is no place for one
	running chan struct{}    // holds a token for each compilation
}

// LoadCompiler loads NVRTC, of at most the given major version.
func LoadCompiler(major int) (*Compiler, error) {
	c := &Compiler{cache: openCache(), running: make(chan struct{}, runtime.NumCPU())}
	library, err := openToolkit(major, "libnvrtc.so.%d", "nvrtc64_%d0_0.dll")
	if err == nil {
		err = library.Bind("nvrtc", &c.nvrtc)
	}
	if err != nil {
		wheel := "nvidia-cuda-nvrtc"
		if major == OldestMajor {
			wheel += "-cu12"
		}
		return nil, fmt.Errorf("%w; install NVRTC with `pip install %s`, `conda install -c conda-forge cuda-nvrtc` or the CUDA toolkit, or set %s to its folder", err, wheel, searchVariable)
	}
	loadBuiltins(library)
	var version [2]int32
	c.nvrtc.Version(&version[0], &version[1])
	c.Version = fmt.Sprint(version[0], ".", version[1])
	return c, nil
}

// loadBuiltins loads a library that NVRTC will ask for by name alone, and so
// would miss outside the system's folders. If this fails, NVRTC says so.
func loadBuiltins(nvrtc *dynlib.Library) {
	if filepath.IsAbs(nvrtc.Path) {
		paths, _ := filepath.Glob(filepath.Join(filepath.Dir(nvrtc.Path), "*nvrtc-builtins*"))
		for _, path := range paths {
			_, _ = dynlib.Search{Names: []string{path}}.Open()
		}
	}
}

// openCache uses the folder that KILN_CACHE names, or else the user's own.
func openCache() *diskcache.Cache {
	folder := os.Getenv("KILN_CACHE")
	if folder == "" {
		user, err := os.UserCacheDir()
		if err != nil {
			return nil
		}
		folder = filepath.Join(user, "kiln")
	}
	return diskcache.New(filepath.Join(folder, "cuda"), cacheBytes)
}

// Compile returns a CUBIN for a compute capability, from the disk if it is there.
func (c *Compiler) Compile(source string, capability int, options []string) ([]byte, error) {
	architecture := fmt.Sprint("--gpu-architecture=sm_", capability)
	if capability == 90 {
		architecture += "a" // with the instructions that no later card has
	}
	options = append(slices.Clip(options), architecture)
	if c.cache == nil {
		return c.compile(source, options)
	}
	key := fmt.Sprintf("%s %q\n%s", c.Version, options, source)
	if code, ok := c.cache.Get(key); ok {
		return code, nil
	}
	code, err := c.compile(source, options)
	if err == nil {
		c.cache.Put(key, code)
	}
	return code, err
}

func (c *Compiler) compile(source string, options []string) ([]byte, error) {
	c.running <- struct{}{}
	defer func() { <-c.running }()
	var program uintptr
	if result := c.nvrtc.CreateProgram(&program, source, "kernel.cu", 0, 0, 0); result != 0 {
		return nil, c.failure(result, nil)
	}
	defer c.nvrtc.DestroyProgram(&program)
	fetch := func(getSize func(uintptr, *uintptr) int32, get func(uintptr, []byte) int32) ([]byte, int32) {
		var size uintptr
		getSize(program, &size)
		data := make([]byte, size)
		return data, get(program, data)
	}
	texts := make([]*byte, len(options))
	for i, option := range options {
		texts[i] = &append([]byte(option), 0)[0]
	}
	if result := c.nvrtc.CompileProgram(program, int32(len(texts)), texts); result != 0 {
		log, _ := fetch(c.nvrtc.GetProgramLogSize, c.nvrtc.GetProgramLog)
		return nil, c.failure(result, log)
	}
	code, result := fetch(c.nvrtc.GetCUBINSize, c.nvrtc.GetCUBIN)
	if result != 0 {
		return nil, c.failure(result, nil)
	}
	return code, nil
}

func (c *Compiler) failure(result int32, log []byte) error {
	return fmt.Errorf("NVRTC %s: %s: %s", c.Version, c.nvrtc.GetErrorString(result), strings.Trim(string(log), "\x00\n"))
}
