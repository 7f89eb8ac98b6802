package ir

import (
	"encoding/binary"
	"fmt"
	"strconv"
	"strings"
)

var opNames = [opCount]string{
	Const: "const", Param: "param", Lane: "lane", Splat: "splat", First: "first", Any: "any",
	Add: "add", Sub: "sub", Mul: "mul", Div: "div", Min: "min", Max: "max", FMA: "fma", DotPairs: "dotpairs",
	Sqrt: "sqrt", Floor: "floor", RoundEven: "roundeven", And: "and", Or: "or", Xor: "xor",
	ShiftLeft: "shl", ShiftRight: "shr", ShiftRightSigned: "sar",
	Equal: "eq", NotEqual: "ne", Less: "lt", LessEqual: "le", Select: "select",
	Convert: "convert", Bitcast: "bitcast", HalfToFloat: "fromhalf", FloatToHalf: "tohalf", ToPairs: "topairs",
	Butterfly: "butterfly", ZipLow: "ziplow", ZipHigh: "ziphigh",
	LoadOne: "loadone", Load: "load", Gather: "gather",
	StoreOne: "storeone", Store: "store", Scatter: "scatter", Prefetch: "prefetch",
	Var: "var", Get: "get", Set: "set", Loop: "loop", Tasks: "tasks", If: "if", Fault: "fault",
	Subgroup: "subgroup", Barrier: "barrier",
	Join: "join", Part: "part", PackBF16: "packbf16", PackF16: "packf16", RoughExp2: "roughexp2",
	RoughInverse: "roughinverse", RoughSin: "roughsin", RoughCos: "roughcos",
	MultiplyBF16: "multiplybf16", MultiplyF16: "multiplyf16", GatherQuad: "gatherquad", ScatterWords: "scatterwords",
	ScatterPair: "scatterpair", MultiplyTF32: "multiplytf32", TeamMultiply: "teammultiply", StoreBlocks: "storeblocks", StoreBlocksTransposed: "storeblockst",
	LoadBlocks: "loadblocks", LoadBlocksTransposed: "loadblockst", Fetch: "fetch", Commit: "commit", Await: "await",
}

func (op Op) String() string { return opNames[op] }

func (t Type) String() string {
	return [...]string{"void", "int", "mask", "i32", "i64", "f32", "f64", "quad"}[t]
}

// String lists the kernel, an instruction a line.
func (k *Kernel) String() string {
	var out strings.Builder
	fmt.Fprintf(&out, "kernel of %d lanes\n", k.Lanes)
	printBody(&out, k.Body, "  ")
	return out.String()
}

func printBody(out *strings.Builder, body []*Instr, indent string) {
	for _, in := range body {
		out.WriteString(indent)
		if in.Type != Void {
			fmt.Fprintf(out, "v%d %v = ", in.ID, in.Type)
		}
		out.WriteString(in.Op.String())
		if in.Op.AccessesMemory() {
			fmt.Fprintf(out, " b%d", in.Buffer)
		}
		for _, arg := range in.Args {
			fmt.Fprintf(out, " v%d", arg.ID)
		}
		if in.Imm != 0 || in.Op == Const || in.Op == Param {
			fmt.Fprintf(out, " #%d", in.Imm)
		}
		out.WriteByte('\n')
		printBody(out, in.Body, indent+"  ")
	}
}

// Key returns a string that two kernels share only if they are the same.
func (k *Kernel) Key() string {
	key := make([]byte, 0, 10*k.Count)
	put := func(numbers ...int) {
		for _, n := range numbers {
			key = binary.AppendVarint(key, int64(n))
		}
	}
	key = strconv.AppendBool(key, k.AnyOrder)
	put(k.Lanes, k.Subgroups, k.LocalBytes, len(k.Buffers))
	for _, b := range k.Buffers {
		if b.Local {
			put(-b.ElemSize, b.Offset)
		} else {
			put(b.ElemSize, b.Arg)
			key = strconv.AppendBool(strconv.AppendBool(key, b.Streamed), b.Written)
		}
	}
	Walk(k.Body, func(in *Instr) {
		put(int(in.Op), int(in.Type), in.Buffer, len(in.Args), len(in.Body))
		key = binary.AppendVarint(key, in.Imm)
		for _, arg := range in.Args {
			put(in.ID - arg.ID)
		}
	})
	return string(key)
}
