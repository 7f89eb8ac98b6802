// Package docs_test holds the manual's code, and checks its pages.
package docs_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/models"
)

var (
	ctx  = context.Background()
	root string // of the module
)

func must(err error) {
	if err != nil {
		panic(err)
	}
}

// TestMain runs the examples in a new folder that has the files which they name. A model's name is a
// folder if there is one, so tiny models stand in for the hub's.
func TestMain(m *testing.M) {
	var err error
	root, err = filepath.Abs("..")
	must(err)
	dir, err := os.MkdirTemp("", "manual")
	must(err)
	defer os.RemoveAll(dir)
	must(os.Chdir(dir))
	defer os.Chdir(root) //nolint:errcheck // only so that Windows can remove the folder
	must(os.Setenv("HF_HUB_OFFLINE", "1"))
	writeModels()
	writeData()
	m.Run()
}

func write(path, text string) {
	must(os.MkdirAll(filepath.Dir(path), 0o700))
	must(os.WriteFile(path, []byte(text), 0o600))
}

func copyFile(from, to string) {
	content, err := os.ReadFile(filepath.Join(root, from))
	must(err)
	write(to, string(content))
}

func writeModels() {
	const chat = "HuggingFaceTB/SmolLM2-135M-Instruct"
	must(models.New(kiln.NewScope(0), models.DefaultLlamaConfig(16, 1, 2, 380)).Save(chat))
	copyFile("tokenizer/testdata/llama.json", filepath.Join(chat, models.TokenizerFile))
	write(filepath.Join(chat, "chat_template.jinja"), "{% for m in messages %}{{ m.role }}: {{ m.content }} {% endfor %}assistant:")
	must(os.CopyFS("sentence-transformers/all-MiniLM-L6-v2", os.DirFS(filepath.Join(root, "models/testdata/bert"))))
	must(os.CopyFS("microsoft/resnet-50", os.DirFS(filepath.Join(root, "models/testdata/resnet-bottleneck"))))
}

func writeData() {
	copyFile("picture/testdata/444.jpg", "cat.jpg")
	write("letters/first.txt", strings.Repeat("Dear reader, the kiln is hot today.\n", 40))
	write("chats.jsonl", strings.Repeat(`{"messages": [{"role": "user", "content": "Hot?"}, {"role": "assistant", "content": "Yes."}]}`+"\n", 8))
	houses := "\ufeffID,Area,District,Rent,Sold\r\n"
	for i := range 200 {
		area := 30 + i*37%200
		sold := map[bool]string{true: "yes", false: "no"}[area > 130]
		houses += fmt.Sprintf("H%d,%d,%s,\"$1,%03d.50\",%s\r\n", i, area, []string{"North", "Old Town"}[i%2], i*13%1000, sold)
	}
	write("houses.csv", houses)
	write("offers.csv", "Area,District,Rent\n220,North,1400\n35,Old Town,1500\n")
}

// show computes tensors, and prints their shapes.
func show(tensors ...*kiln.Tensor) {
	must(kiln.Eval(tensors...))
	shapes := make([]any, len(tensors))
	for i, t := range tensors {
		shapes[i] = t.Shape()
	}
	fmt.Println(shapes...)
}
