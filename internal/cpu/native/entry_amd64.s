#include "textflag.h"

// The kernel returns straight to the caller. Go treats every register but SP
// and BP as lost across a call to assembly.
TEXT ·jump(SB), NOSPLIT|NOFRAME, $0-48
	MOVQ code+0(FP), AX
	MOVQ args+8(FP), SI
	MOVQ params+16(FP), DX
	MOVQ scratch+24(FP), DI
	MOVQ lo+32(FP), BX
	MOVQ hi+40(FP), CX
	JMP  AX
