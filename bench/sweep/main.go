// Sweep is Kiln's half of bench/sweep.py. It reads a request from each line of
// its input, and answers with a line: first a case to set up, then any number
// of times to time it.
package main

import (
	"encoding/json"
	"errors"
	"io"
	"log"
	"os"

	"github.com/kiln/kiln"
)

type request struct {
	Setup   *setup  // a new case
	Seconds float64 // otherwise, how long to time each interface for
	Explain bool    // or whether to list its kernels
}

type answer struct {
	Results  []result `json:"results,omitempty"`
	Plain    float64  `json:"plain,omitempty"` // seconds a call
	Compiled float64  `json:"compiled,omitempty"`
	Kernels  string   `json:"kernels,omitempty"`
	Error    string   `json:"error,omitempty"`
}

func main() {
	if err := serve(os.Stdin, os.Stdout); !errors.Is(err, io.EOF) {
		log.Fatal(err)
	}
}

func serve(in io.Reader, out io.Writer) error {
	var current *trial
	for requests, answers := json.NewDecoder(in), json.NewEncoder(out); ; {
		var r request
		if err := requests.Decode(&r); err != nil {
			return err
		}
		var a answer
		err := kiln.Try(func() {
			switch {
			case r.Setup != nil:
				current = newTrial(*r.Setup)
				a.Results = current.results()
			case r.Explain:
				a.Kernels = current.explain()
			default:
				a.Plain, a.Compiled = current.time(current.plain, r.Seconds), current.time(current.compiled, r.Seconds)
			}
		})
		if err != nil {
			a.Error = err.Error()
		}
		if err := answers.Encode(a); err != nil {
			return err
		}
	}
}
