#include "textflag.h"

#define SYS_sendto 44
#define SYS_clone 56
#define SYS_exit_group 231

#define MSG_NOSIGNAL 0x4000

// A bit for each signal that a fault raises: ILL, TRAP, BUS, FPE, SEGV and SYS.
#define FAULTS 0x800009b0

// func vfork(call, a0, a1 uintptr) int
TEXT ·vfork(SB),NOSPLIT|NOFRAME,$0-32
	MOVQ	call+0(FP), AX
	MOVQ	a0+8(FP), DI
	MOVQ	a1+16(FP), SI
	XORL	DX, DX
	XORL	R10, R10
	XORL	R8, R8
	// The child overwrites the stack, so keep the return address in a register.
	POPQ	R12
	SYSCALL
	PUSHQ	R12
	MOVQ	AX, ret+24(FP)
	RET

// func rawCall(call uintptr, args *[6]uintptr) int
TEXT ·rawCall(SB),NOSPLIT,$0-24
	MOVQ	call+0(FP), AX
	MOVQ	args+8(FP), BX
	MOVQ	0(BX), DI
	MOVQ	8(BX), SI
	MOVQ	16(BX), DX
	MOVQ	24(BX), R10
	MOVQ	32(BX), R8
	MOVQ	40(BX), R9
	SYSCALL
	MOVQ	AX, ret+16(FP)
	RET

// func signalHandler() uintptr
TEXT ·signalHandler(SB),NOSPLIT,$0-8
	LEAQ	handler<>(SB), AX
	MOVQ	AX, ret+0(FP)
	RET

// The kernel calls this with the signal in DI and its siginfo in SI. A fault has a
// positive si_code, which another process cannot forge. Returning from one would
// repeat it, so the handler exits with exitFailed.
TEXT handler<>(SB),NOSPLIT|NOFRAME,$0
	CMPL	DI, $32
	JAE	report
	MOVL	$FAULTS, AX
	BTL	DI, AX
	JCC	report
	CMPL	8(SI), $0
	JLE	report
	MOVL	$125, DI
	MOVL	$SYS_exit_group, AX
	SYSCALL
report:
	// send(signalFD, siginfo, 1, MSG_NOSIGNAL): the first byte of siginfo is the signal's number.
	// Without that flag, a closed peer would raise SIGPIPE, and so call this again for ever.
	MOVL	$4, DI
	MOVL	$1, DX
	MOVL	$MSG_NOSIGNAL, R10
	XORL	R8, R8
	XORL	R9, R9
	MOVL	$SYS_sendto, AX
	SYSCALL
	RET

// func startThread(flags uintptr, calls *[sideCalls]sideCall, next *int32) int
TEXT ·startThread(SB),NOSPLIT|NOFRAME,$0-32
	MOVQ	flags+0(FP), DI
	MOVQ	calls+8(FP), R12
	MOVQ	next+16(FP), R13
	XORL	SI, SI
	XORL	DX, DX
	XORL	R10, R10
	XORL	R8, R8
	MOVL	$SYS_clone, AX
	SYSCALL
	TESTQ	AX, AX
	JZ	again
	MOVQ	AX, ret+24(FP)
	RET
again:
	MOVQ	R12, BX
call:
	// BX points to a sideCall, which is 64 bytes long.
	MOVQ	0(BX), AX
	TESTQ	AX, AX
	JS	again
	MOVQ	8(BX), DI
	MOVQ	16(BX), SI
	MOVQ	24(BX), DX
	MOVQ	32(BX), R10
	MOVQ	40(BX), R8
	MOVQ	48(BX), R9
	SYSCALL
	MOVQ	AX, 56(BX)
	CMPQ	BX, R12
	JEQ	choose
	ADDQ	$64, BX
	JMP	call
choose:
	CMPQ	AX, $1
	JNE	again
	MOVL	(R13), BX
	SHLQ	$6, BX
	ADDQ	R12, BX
	JMP	call
