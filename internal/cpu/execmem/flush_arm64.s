//go:build !darwin && !windows

#include "textflag.h"

TEXT ·cacheType(SB), NOSPLIT|NOFRAME, $0-8
	MRS  CTR_EL0, R0
	MOVD R0, ret+0(FP)
	RET

TEXT ·synchronise(SB), NOSPLIT|NOFRAME, $0-32
	MOVD start+0(FP), R1
	MOVD end+8(FP), R2
	MOVD dataLine+16(FP), R3
	MOVD instructionLine+24(FP), R4

	MOVD R1, R0

clean:
	DC  CVAU, R0
	ADD R3, R0
	CMP R2, R0
	BLO clean
	DSB $11 // ISH

	MOVD R1, R0

invalidate:
	WORD $0xd50b7520 // IC IVAU, R0, which Go's assembler lacks
	ADD  R4, R0
	CMP  R2, R0
	BLO  invalidate
	DSB  $11
	RET
