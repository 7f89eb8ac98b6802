#include "textflag.h"

// The kernel returns straight to the caller. Go treats every register but R18,
// R28, R29, R30 and SP as lost across a call to assembly.
TEXT ·jump(SB), NOSPLIT|NOFRAME, $0-48
	MOVD code+0(FP), R16
	MOVD scratch+24(FP), R3
	MOVD args+8(FP), R4
	MOVD params+16(FP), R5
	MOVD lo+32(FP), R6
	MOVD hi+40(FP), R7
	ISB  $15 // another core may have written the code since this one last fetched from there
	JMP  (R16)
