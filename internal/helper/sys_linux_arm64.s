#include "textflag.h"

#define SYS_sendto 206
#define SYS_exit_group 94
#define SYS_clone 220

#define MSG_NOSIGNAL 0x4000

// A bit for each signal that a fault raises: ILL, TRAP, BUS, FPE, SEGV and SYS.
#define FAULTS 0x800009b0

// func vfork(call, a0, a1 uintptr) int
TEXT ·vfork(SB),NOSPLIT|NOFRAME,$0-32
	MOVD	call+0(FP), R8
	MOVD	a0+8(FP), R0
	MOVD	a1+16(FP), R1
	MOVD	$0, R2
	MOVD	$0, R3
	MOVD	$0, R4
	SVC
	MOVD	R0, ret+24(FP)
	RET

// func rawCall(call uintptr, args *[6]uintptr) int
TEXT ·rawCall(SB),NOSPLIT|NOFRAME,$0-24
	MOVD	call+0(FP), R8
	MOVD	args+8(FP), R6
	LDP	0(R6), (R0, R1)
	LDP	16(R6), (R2, R3)
	LDP	32(R6), (R4, R5)
	SVC
	MOVD	R0, ret+16(FP)
	RET

// func signalHandler() uintptr
TEXT ·signalHandler(SB),NOSPLIT|NOFRAME,$0-8
	MOVD	$handler<>(SB), R0
	MOVD	R0, ret+0(FP)
	RET

// The kernel calls this with the signal in R0 and its siginfo in R1. A fault has a
// positive si_code, which another process cannot forge. Returning from one would
// repeat it, so the handler exits with exitFailed.
TEXT handler<>(SB),NOSPLIT|NOFRAME,$0
	CMPW	$32, R0
	BHS	report
	MOVD	$FAULTS, R2
	LSR	R0, R2, R2
	TBZ	$0, R2, report
	MOVW	8(R1), R2
	CMPW	$0, R2
	BLE	report
	MOVD	$125, R0
	MOVD	$SYS_exit_group, R8
	SVC
report:
	// send(signalFD, siginfo, 1, MSG_NOSIGNAL): the first byte of siginfo is the signal's number.
	// Without that flag, a closed peer would raise SIGPIPE, and so call this again for ever.
	MOVD	$4, R0
	MOVD	$1, R2
	MOVD	$MSG_NOSIGNAL, R3
	MOVD	$0, R4
	MOVD	$0, R5
	MOVD	$SYS_sendto, R8
	SVC
	RET

// func startThread(flags uintptr, calls *[sideCalls]sideCall, next *int32) int
TEXT ·startThread(SB),NOSPLIT|NOFRAME,$0-32
	MOVD	flags+0(FP), R0
	MOVD	calls+8(FP), R9
	MOVD	next+16(FP), R10
	MOVD	$0, R1
	MOVD	$0, R2
	MOVD	$0, R3
	MOVD	$0, R4
	MOVD	$SYS_clone, R8
	SVC
	CBZ	R0, again
	MOVD	R0, ret+24(FP)
	RET
again:
	MOVD	R9, R11
call:
	// R11 points to a sideCall, which is 64 bytes long.
	MOVD	0(R11), R8
	TBNZ	$63, R8, again
	LDP	8(R11), (R0, R1)
	LDP	24(R11), (R2, R3)
	LDP	40(R11), (R4, R5)
	SVC
	MOVD	R0, 56(R11)
	CMP	R9, R11
	BEQ	choose
	ADD	$64, R11
	B	call
choose:
	CMP	$1, R0
	BNE	again
	MOVWU	(R10), R11
	ADD	R11<<6, R9, R11
	B	call
