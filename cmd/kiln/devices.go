package main

import (
	"fmt"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/kiln/kiln"
)

func devicesCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "devices",
		Short: "List the devices that were found, and why the others were not",
		Args:  operands(0),
		// The list is most needed when the chosen device does not open.
		PersistentPreRun: func(*cobra.Command, []string) {},
		RunE: func(cmd *cobra.Command, _ []string) error {
			w := tabwriter.NewWriter(cmd.OutOrStdout(), 0, 0, 2, ' ', 0)
			for _, d := range kiln.Devices() {
				if d.Err != nil {
					fmt.Fprintf(w, "%s\tmissing\t%v\n", d.Name, d.Err)
				} else {
					fmt.Fprintf(w, "%s\tready\t%s\n", d.Name, d.Description)
				}
			}
			return w.Flush()
		},
	}
}
