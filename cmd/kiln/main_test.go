package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"codeberg.org/sbinet/npyio/npy"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/bench"
	"github.com/kiln/kiln/internal/golden"
	"github.com/kiln/kiln/internal/lm"
	"github.com/kiln/kiln/internal/tensortest"
	"github.com/kiln/kiln/models"
	"github.com/kiln/kiln/nn"
)

const (
	sentence = "the quick brown fox jumps over the lazy dog\n"
	train    = "train --data text --d-model 16 --layers 1 --d-state 4 --head-dim 16 --batch 4 --seq-len 32 "
)

// workspace enters a new folder that holds a text, and the model "ids" with a vocabulary of 29.
func workspace(t *testing.T) {
	t.Setenv("HF_HUB_OFFLINE", "1")
	dir := t.TempDir()
	golden.Must(t, os.CopyFS(filepath.Join(dir, "ids"), os.DirFS("../../models/testdata/grouped")))
	t.Chdir(dir)
	writeFile(t, "text", []byte(strings.Repeat(sentence, 50)))
}

func writeFile(t *testing.T, path string, data []byte) {
	golden.Must(t, os.WriteFile(path, data, 0o600))
}

func writeIDs(t *testing.T, path string, ids []int64) {
	var file bytes.Buffer
	golden.Must(t, npy.Write(&file, ids))
	writeFile(t, path, file.Bytes())
}

// snapshot returns everything under a folder but the runs' logs, which have times in them.
func snapshot(t *testing.T, dir string) map[string]string {
	files := map[string]string{}
	golden.Must(t, fs.WalkDir(os.DirFS(dir), ".", func(name string, _ fs.DirEntry, err error) error {
		if data, _ := os.ReadFile(filepath.Join(dir, name)); !strings.Contains(name, "tensorboard") && !strings.HasSuffix(name, "metrics.jsonl") {
			files[name] = string(data)
		}
		return err
	}))
	return files
}

// succeed runs a command line and returns its standard output.
func succeed(t *testing.T, line string) string {
	t.Helper()
	var stdout, stderr strings.Builder
	if run(strings.Fields(line), &stdout, &stderr) != 0 {
		t.Fatalf("kiln %s failed:\n%s", line, &stderr)
	}
	return stdout.String()
}

// result runs a command line and decodes the last line of its JSON.
func result[T any](t *testing.T, line string) (value T) {
	t.Helper()
	lines := slices.Collect(strings.Lines(succeed(t, line+" --json")))
	golden.Must(t, json.Unmarshal([]byte(lines[len(lines)-1]), &value))
	return value
}

// refuse requires a command line to end in one line with the phrase, and to leave all files as they were.
func refuse(t *testing.T, line, phrase string) {
	t.Helper()
	var stdout, stderr strings.Builder
	before := snapshot(t, ".")
	code := run(strings.Fields(line), &stdout, &stderr)
	_, message, _ := strings.Cut("\n"+stderr.String(), "\nkiln: ")
	if code == 0 || stdout.Len() > 0 || strings.Count(message, "\n") != 1 || !strings.Contains(message, phrase) {
		t.Errorf("kiln %s exited with %d and printed %q and %q, want one line with %q", line, code, &stdout, &stderr, phrase)
	}
	if !maps.Equal(before, snapshot(t, ".")) {
		t.Errorf("kiln %s changed files", line)
	}
}

func TestTrainThenGenerateEvaluateAndFineTune(t *testing.T) {
	workspace(t)
	summary := result[lm.Summary](t, train+"--steps 300 --lr 0.02")
	if summary.Out != "kiln-run" || summary.HeldOutLoss > 0.3 || !strings.Contains(summary.Sample, "lazy dog") {
		t.Errorf("the run gave %+v", summary)
	}
	for _, flags := range []string{"--temperature 9 --top-k 1", "--temperature 9 --top-p 0.001", "--temperature 0 --quantize int8 --repetition-penalty 1.01"} {
		if got := succeed(t, "generate kiln-run --prompt quick --stop-token 120,106 "+flags); got != " brown fo" {
			t.Errorf("with %s the model went on with %q", flags, got)
		}
	}
	if got := succeed(t, "generate kiln-run --prompt quick --max-tokens 20 --temperature 0"); got != " brown fox jumps ove" {
		t.Errorf("the continuation is %q", got)
	}
	if score := result[lm.Score](t, "eval kiln-run text"); score.Loss > 0.3 || score.Tokens != 50*len(sentence)-1 {
		t.Errorf("the score is %+v", score)
	}

	first := snapshot(t, "kiln-run")
	tuned := result[lm.Summary](t, "train --from kiln-run --data text --steps 1 --batch 4 --seq-len 32")
	if tuned.Out != "kiln-run-2" || tuned.HeldOutLoss > 0.3 || tuned.HeldOutLoss == summary.HeldOutLoss {
		t.Errorf("fine-tuning gave %+v", tuned)
	}
	if resumed := result[lm.Summary](t, "train --from kiln-run --data text --steps 2 --batch 4 --seq-len 32 --resume"); resumed.Out != tuned.Out {
		t.Errorf("--resume continued %s, not the last run", resumed.Out)
	}
	if !maps.Equal(first, snapshot(t, "kiln-run")) {
		t.Error("the second run changed the first")
	}
}

func TestMixedPrecisionSavesF32AndRunsInAnyPrecision(t *testing.T) {
	workspace(t)
	const line = train + "--steps 150 --lr 0.02 --dtype "
	want := result[lm.Summary](t, line+"f32").HeldOutLoss
	for _, dtype := range []string{"bf16", "f16"} {
		if got := result[lm.Summary](t, line+dtype+" --out "+dtype).HeldOutLoss; got == want || math.Abs(got-want) > 0.02 {
			t.Errorf("the held-out loss is %v in %s and %v in f32", got, dtype, want)
		}
		for name, weight := range golden.Read(t, dtype+"/model.safetensors") {
			if weight.DType() != kiln.F32 {
				t.Errorf("after training in %s, %s is %v", dtype, name, weight.DType())
			}
		}
		if got := succeed(t, "generate kiln-run --prompt quick --max-tokens 10 --temperature 0 --dtype "+dtype); got != " brown fox" {
			t.Errorf("the continuation in %s is %q", dtype, got)
		}
		narrow, wide := result[lm.Score](t, "eval kiln-run text --dtype "+dtype).Loss, result[lm.Score](t, "eval kiln-run text").Loss
		if narrow == wide || math.Abs(narrow-wide) > 0.01 {
			t.Errorf("the loss is %v in %s and %v in f32", narrow, dtype, wide)
		}
	}
}

func TestResumedRunKeepsItsLossScale(t *testing.T) {
	workspace(t)
	const line = train + "--dtype f16 --batch 1 --seq-len 2 --steps 12 --checkpoint-every 5 --resume --json --out "
	if log := succeed(t, line+"whole"); !strings.Contains(strings.Split(log, `{"step":6,`)[0], `"skipped":true`) {
		t.Fatalf("no step before the first checkpoint overflowed: %s", log)
	}
	if steps := brokenPipe(7); run(strings.Fields(line+"broken"), &steps, io.Discard) == 0 {
		t.Fatal("the run was not interrupted")
	}
	succeed(t, line+"broken")
	if !maps.Equal(snapshot(t, "whole"), snapshot(t, "broken")) {
		t.Error("the interrupted run's files differ from the unbroken one's")
	}
}

// A brokenPipe accepts a number of writes.
type brokenPipe int

func (left *brokenPipe) Write(p []byte) (int, error) {
	if *left--; *left < 0 {
		return 0, errors.New("broken pipe")
	}
	return len(p), nil
}

func TestResumedRunHasTheSameBytes(t *testing.T) {
	workspace(t)
	const line = train + "--steps 24 --checkpoint-every 5 --resume --out "
	succeed(t, line+"whole")
	for _, steps := range []brokenPipe{3, 7, 11} { // the first dies before any checkpoint
		if run(strings.Fields(line+"broken --json"), &steps, io.Discard) == 0 {
			t.Fatal("the run was not interrupted")
		}
	}
	if log := succeed(t, line+"broken --json"); !strings.HasPrefix(log, `{"step":16,`) {
		t.Errorf("the last part logged %s", log)
	}
	if !maps.Equal(snapshot(t, "whole"), snapshot(t, "broken")) {
		t.Error("the interrupted run's files differ from the unbroken one's")
	}

	refuse(t, line+"broken --seed 1", "started with --seed 0, not 1")
	refuse(t, line+"broken --layers 2", "started with --layers 1, not 2")
	refuse(t, line+"broken --dtype bf16", "started with --dtype f32, not bf16")
	refuse(t, line+"broken --data text", "the data's file")
	refuse(t, line+"broken --steps 10", "already taken 24 steps")
	refuse(t, line+"ids", "no checkpoint to resume from")
}

func TestEachArchitectureLearns(t *testing.T) {
	workspace(t)
	for _, arch := range []string{"mamba1", "mamba2", "mamba3", "transformer", "gpt2"} {
		succeed(t, train+"--steps 1 --out start-"+arch+" --arch "+arch)
		succeed(t, train+"--steps 30 --lr 8e-3 --out "+arch+" --arch "+arch)
		before, after := result[lm.Score](t, "eval start-"+arch+" text"), result[lm.Score](t, "eval "+arch+" text")
		if exact := result[lm.Score](t, "eval --dtype f64 "+arch+" text"); exact.Loss == after.Loss || math.Abs(exact.Loss-after.Loss) > 1e-5 {
			t.Errorf("%s has a loss of %v in f64, and %v in f32", arch, exact.Loss, after.Loss)
		}
		if after.Loss > 0.7*before.Loss {
			t.Errorf("%s went from a loss of %v to %v", arch, before.Loss, after.Loss)
		}
	}
	refuse(t, train+"--steps 31 --resume --out mamba1", "--arch mamba1, not mamba2")
}

func TestExportedRunStartsWhereTrainingDoes(t *testing.T) {
	workspace(t)
	succeed(t, train+"--steps 3 --export run.safetensors")
	exported := golden.Read(t, "run.safetensors")
	var first lm.Progress
	golden.Must(t, json.NewDecoder(strings.NewReader(succeed(t, train+"--steps 3 --json"))).Decode(&first))

	model, err := models.Load(t.Context(), "kiln-run", models.LoadOptions{})
	golden.Must(t, err)
	batch := exported["batches"].Index(0, 0).Cast(kiln.I32)
	delete(exported, "batches")
	golden.Must(t, nn.Params(model).Assign(exported))
	tensortest.Close(t, "first loss", model.Loss(kiln.NewScope(0), batch), kiln.Scalar(kiln.F64, first.Loss), 1e-6)
}

func TestEvalOfIDsMatchesTheReference(t *testing.T) {
	workspace(t)
	want, mean := golden.Read(t, "ids/expected.safetensors"), 0.0
	for row := range 2 {
		writeIDs(t, "ids.npy", kiln.Values[int64](want["tokens"].Index(0, row)))
		mean += result[lm.Score](t, "eval ids ids.npy").Loss / 2
	}
	if math.Abs(mean-want["loss"].Item()) > 1e-5 {
		t.Errorf("the loss is %v, want %v", mean, want["loss"].Item())
	}
}

func TestBadInputEndsInOneLineAndLosesNothing(t *testing.T) {
	workspace(t)
	succeed(t, train+"--steps 2 --out good")
	golden.Must(t, errors.Join(os.CopyFS("cut", os.DirFS("good")), os.Mkdir("nothing", 0o755)))
	golden.Must(t, errors.Join(os.Truncate("cut/model.safetensors", 5000), os.Truncate("cut/checkpoint-00000002.safetensors", 5000)))
	writeFile(t, "empty", nil)
	writeFile(t, "short", []byte("hello"))
	writeIDs(t, "high.npy", []int64{1, 2, 29})

	for _, c := range [][2]string{
		{"train --data empty", "empty is empty"},
		{"train --data nothing", "nothing is empty"},
		{"train --data short", "holds 6 tokens"},
		{"train --data missing --out good --overwrite", "missing"},
		{"train --data high.npy --from ids", "token 2 has the id 29"},
		{train + "--lora 4", "named with --from"},
		{train + "--patience 2", "--checkpoint-every"},
		{"train --data text --from cut", "model.safetensors (5000 bytes) is truncated"},
		{"train --data text --from ids", "give the token ids as .npy arrays"},
		{train + "--out good", "good is not empty"},
		{train + "--out cut --resume", "checkpoint-00000002.safetensors (5000 bytes) is truncated"},
		{train + "--out good --overwrite --steps 9 --lr 1e30", "stopped at step 2: the loss is NaN"},
		{train + "--out good --overwrite --steps 1 --lr 1e30", "step 1 was not saved"},
		{train + "--out good --overwrite --steps 9 --lr 1e30 --checkpoint-every 1", "step 1 was not saved"},
		{train + "--arch rwkv", "--arch rwkv is not supported"},
		{train + "--steps 0", "--steps is 0"},
		{train + "--head-dim 5", "headdim 5 does not divide"},
		{train + "--device cuda:99", "cuda"},
		{train + "--dtype f64", "use f32, bf16 or f16"},
		{train + "--threads -1", "--threads is -1"},
		{"generate cut --prompt a", "truncated"},
		{"generate missing --prompt a", "there is no folder missing"},
		{"generate ids --prompt a", "name one with --tokenizer"},
		{"generate good --prompt=", "prompt is empty"},
		{"generate good --prompt a --quantize int4", "use int8 or none"},
		{"generate good --prompt a --top-p 0", "must be above 0"},
		{"generate good --prompt a --top-k -1", "top-k is -1"},
		{"generate good --prompt a --stop-token 256", "token id 256"},
		{"bench matmul --quantize int8", "for language models"},
		{"generate good", `"prompt" not set`},
		{"eval cut text", "truncated"},
		{"eval good empty", "at least 2 tokens"},
		{"eval good missing", "missing"},
		{"eval good", "usage: kiln eval MODEL FILE"},
		{"eval ids text", "as a .npy array"},
		{"eval ids high.npy", "token 2 has the id 29"},
		{"bench fft", `unknown case "fft"`},
		{"bench matmul --shape 2,3", "M,K,N"},
		{"bench matmul --mode backward", "forward or train"},
		{"bench mamba2 --shape 1,1,20,4", "headdim 64 does not divide"},
		{"trian", "train"},
	} {
		refuse(t, c[0], c[1])
	}
}

func TestBenchReportsTimeAndMemory(t *testing.T) {
	for _, flags := range []string{"", "--plain", "--mode train --dtype bf16"} {
		r := result[bench.Result](t, "bench matmul --shape 512,256,256 --time 0s "+flags)
		if r.Runs != 5 || r.MedianMS <= 0 || r.WorkingBytes < 512*256*2 || r.PeakBytes <= r.WorkingBytes {
			t.Errorf("%q gave %+v", flags, r)
		}
	}
	if plan := succeed(t, "bench ssd --shape 1,9,2,4,3 --time 0s --explain"); !strings.Contains(strings.ToLower(plan), "ssd") || strings.Count(plan, "\n") < 3 {
		t.Errorf("the plan is %q", plan)
	}
}

func TestDevicesListsWhatIsMissingToo(t *testing.T) {
	status := map[string]string{}
	for line := range strings.Lines(succeed(t, "devices --device cuda:99")) {
		words := strings.Fields(line)
		status[words[0]] = words[1]
		if len(words) < 4 || strings.Contains(line, "built without") {
			t.Errorf("this line says too little: %s", line)
		}
	}
	if status["cpu:interp"] != "ready" || status["cuda"] == "" || status["webgpu"] == "" {
		t.Errorf("got %v", status)
	}
}
