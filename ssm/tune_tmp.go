package ssm

import (
	"os"
	"strconv"
)

func tune(name string, sums, usual int) int {
	if sums == 1 {
		name = "F" + name
	} else if sums > 1 {
		name = "B" + name
	}
	if n, err := strconv.Atoi(os.Getenv(name)); err == nil {
		return n
	}
	return usual
}
