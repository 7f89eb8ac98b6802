package main

import (
	"os"
	"strings"
	"testing"
)

func Example() {
	main()
	// Output: sin(1.5) is about 1.0
}

func TestReadmeShowsThisProgram(t *testing.T) {
	program, err := os.ReadFile("main.go")
	if err != nil {
		t.Fatal(err)
	}
	readme, err := os.ReadFile("../../README.md")
	if err != nil {
		t.Fatal(err)
	}
	if _, body, _ := strings.Cut(string(program), "\n)\n\n"); !strings.Contains(string(readme), body) {
		t.Error("the README's example differs from main.go")
	}
}
