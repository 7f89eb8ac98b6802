// Kiln trains, runs and times models from the command line. Run "kiln help" for its commands.
package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/kiln/kiln"
	_ "github.com/kiln/kiln/device/cuda"
	_ "github.com/kiln/kiln/device/webgpu"
)

func main() {
	os.Exit(run(os.Args[1:], os.Stdout, os.Stderr))
}

func run(args []string, stdout, stderr io.Writer) (exitCode int) {
	root := newRoot()
	root.SetArgs(args)
	root.SetOut(stdout)
	root.SetErr(stderr)
	if err := root.Execute(); err != nil {
		fmt.Fprintln(stderr, "kiln:", strings.Join(strings.Fields(err.Error()), " "))
		return 1
	}
	return 0
}

// machine holds the flags that every command takes, and the device they select.
type machine struct {
	deviceName string
	threads    int
	device     *kiln.Device
}

func (m *machine) open(*cobra.Command, []string) error { return m.openWith(kiln.OpenDevice) }

func (m *machine) openWith(openDevice func(name string) (*kiln.Device, error)) (err error) {
	const maxThreads = 4096
	if m.threads < 0 || m.threads > maxThreads {
		return fmt.Errorf("--threads is %d, but must be between 0 and %d", m.threads, maxThreads)
	}
	runtime.GOMAXPROCS(m.threads) // 0 changes nothing
	m.device, err = openDevice(m.deviceName)
	return err
}

func newRoot() *cobra.Command {
	m := &machine{}
	root := &cobra.Command{
		Use:               "kiln",
		Short:             "Train, run and time models with Kiln",
		Version:           version(),
		PersistentPreRunE: m.open,
		SilenceErrors:     true,
		SilenceUsage:      true,
	}
	root.PersistentFlags().StringVar(&m.deviceName, "device", "auto", "auto, cpu, cuda[:N] or webgpu; see 'kiln devices'")
	root.PersistentFlags().IntVar(&m.threads, "threads", 0, "CPU threads (default: all available)")
	root.AddCommand(trainCommand(m), generateCommand(m), evalCommand(m), exportCommand(), einsumCommand(m), benchCommand(m), devicesCommand())
	return root
}

// version returns that of the module which the program was built from.
func version() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "unknown"
}

// precision is the value of a --dtype flag.
type precision struct {
	dtype   *kiln.DType
	choices []kiln.DType
}

// precisionFlag adds --dtype to a command that runs a model, with any choices beyond the usual ones.
func precisionFlag(cmd *cobra.Command, dtype *kiln.DType, more ...kiln.DType) {
	*dtype = kiln.F32
	p := precision{dtype, append(more, kiln.F32, kiln.BF16, kiln.F16)}
	cmd.Flags().Var(p, "dtype", p.listed()+"; the last two are mixed precision, and saved weights are always f32")
}

func (p precision) listed() string {
	var names []string
	for _, choice := range p.choices {
		names = append(names, choice.String())
	}
	return strings.Join(names[:len(names)-1], ", ") + " or " + names[len(names)-1]
}

func (p precision) String() string { return p.dtype.String() }

func (precision) Type() string { return "string" }

func (p precision) Set(name string) error {
	dtype, err := kiln.ParseDType(name)
	if err != nil || !slices.Contains(p.choices, dtype) {
		return errors.New("use " + p.listed())
	}
	*p.dtype = dtype
	return nil
}

// operands requires exactly the arguments that a command's usage line names.
func operands(count int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) != count {
			return fmt.Errorf("got %d arguments; usage: %s", len(args), cmd.UseLine())
		}
		return nil
	}
}
