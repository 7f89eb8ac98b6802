// Package nvidia binds NVIDIA's driver, NVRTC, cuBLASLt and cuDNN, which it finds
// and loads at run time.
package nvidia

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"unsafe"

	"github.com/kiln/kiln/internal/dynlib"
)

// searchVariable names the environment variable that lists folders to look in first.
const searchVariable = "KILN_CUDA"

// The major versions of CUDA that are supported.
const (
	OldestMajor = 12
	NewestMajor = 13
)

// openToolkit loads a library of the toolkit, of at most the given major version.
// The names are formats that take that version.
func openToolkit(major int, unixName, windowsName string) (*dynlib.Library, error) {
	search, name := dynlib.Search{Variable: searchVariable, Folders: toolkitFolders()}, unixName
	if runtime.GOOS == "windows" {
		name = windowsName
	}
	for major = min(major, NewestMajor); major >= OldestMajor; major-- {
		search.Names = append(search.Names, fmt.Sprintf(name, major))
	}
	return search.Open()
}

// toolkitFolders returns patterns for where NVIDIA's installers and pip put libraries.
func toolkitFolders() (folders []string) {
	under := func(roots []string, patterns ...string) {
		for _, root := range roots {
			for _, pattern := range patterns {
				if root != "" {
					folders = append(folders, filepath.Join(root, pattern))
				}
			}
		}
	}
	under([]string{os.Getenv("CUDA_HOME"), os.Getenv("CUDA_PATH"), "/usr/local/cuda", "/usr/local/cuda-*"}, "lib64", "lib", "bin", "bin/x64")
	pythons := []string{os.Getenv("VIRTUAL_ENV"), os.Getenv("CONDA_PREFIX")}
	for _, name := range []string{"python3", "python"} {
		if python, err := exec.LookPath(name); err == nil {
			pythons = append(pythons, filepath.Dir(python), filepath.Dir(filepath.Dir(python)))
		}
	}
	if home, err := os.UserHomeDir(); err == nil {
		pythons = append(pythons, filepath.Join(home, ".local"))
	}
	under(append(pythons, "/usr/local"), "lib/python3*/*-packages/nvidia/*/lib", "Lib/site-packages/nvidia/*/bin", "Lib/site-packages/nvidia/*/bin/*")
	return folders
}

// goString copies a C string.
func goString(text *byte) string {
	length := 0
	for text != nil && *(*byte)(unsafe.Add(unsafe.Pointer(text), length)) != 0 {
		length++
	}
	return string(unsafe.Slice(text, length))
}
