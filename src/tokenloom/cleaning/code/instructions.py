"""The InstCount and Autophase features, counted on the LLVM IR that clang makes at -O1.

Their names and order are CompilerGym's.
"""

import ctypes
import re
from collections import Counter
from functools import lru_cache
from typing import TYPE_CHECKING

from tokenloom.cleaning.code import lexing
from tokenloom.cleaning.code.compiler import clang, version
from tokenloom.core.errors import Error

if TYPE_CHECKING:
    from llvmlite.binding import ValueRef

INSTCOUNT = tuple(
    """TotalInsts TotalBlocks TotalFuncs Ret Br Switch IndirectBr Invoke Resume Unreachable
    CleanupRet CatchRet CatchSwitch CallBr FNeg Add FAdd Sub FSub Mul FMul UDiv SDiv FDiv URem SRem
    FRem Shl LShr AShr And Or Xor Alloca Load Store GetElementPtr Fence AtomicCmpXchg AtomicRMW
    Trunc ZExt SExt FPToUI FPToSI UIToFP SIToFP FPTrunc FPExt PtrToInt IntToPtr BitCast
    AddrSpaceCast CleanupPad CatchPad ICmp FCmp PHI Call Select UserOp1 UserOp2 VAArg ExtractElement
    InsertElement ShuffleVector ExtractValue InsertValue LandingPad Freeze""".split()  # noqa: SIM905
)
AUTOPHASE = tuple(
    """BBNumArgsHi BBNumArgsLo onePred onePredOneSuc onePredTwoSuc oneSuccessor twoPred
    twoPredOneSuc twoEach twoSuccessor morePreds BB03Phi BBHiPhi BBNoPhi BeginPhi BranchCount
    returnInt CriticalCount NumEdges const32Bit const64Bit numConstZeroes numConstOnes
    UncondBranches binaryConstArg NumAShrInst NumAddInst NumAllocaInst NumAndInst BlockMid BlockLow
    NumBitCastInst NumBrInst NumCallInst NumGetElementPtrInst NumICmpInst NumLShrInst NumLoadInst
    NumMulInst NumOrInst NumPHIInst NumRetInst NumSExtInst NumSelectInst NumShlInst NumStoreInst
    NumSubInst NumTruncInst NumXorInst NumZExtInst TotalBlocks TotalInsts TotalMemInst TotalFuncs
    ArgsPhi testUnary""".split()  # noqa: SIM905
)


def _opcodes(first: str, last: str) -> tuple[str, ...]:
    return INSTCOUNT[INSTCOUNT.index(first) : INSTCOUNT.index(last) + 1]


_OPCODES = {name.lower(): name for name in INSTCOUNT} | {"cmpxchg": "AtomicCmpXchg"}
_BINARY = _opcodes("Add", "Xor")
_UNARY = {"Alloca", "Load", "FNeg", "VAArg", "ExtractValue", *_opcodes("Trunc", "AddrSpaceCast")}
_MEMORY = ("GetElementPtr", "Load", "Store", "Call", "Invoke", "Alloca")
_INTERNAL = re.compile(rb"(?!template)[\w\s]*?\b(static|inline)\b")


def instcount(language: str, text: str) -> list[float]:
    return [_counts(language, text)[name] for name in INSTCOUNT]


def autophase(language: str, text: str) -> list[float]:
    counts = _counts(language, text)  # Autophase calls the count of "Add" "NumAddInst", and so on
    return [counts[re.sub(r"^Num(\w+)Inst$", r"\1", name)] for name in AUTOPHASE]


@lru_cache(1)  # so that the two spaces share one compilation
def _counts(language: str, text: str) -> Counter[str]:
    import llvmlite.binding as llvm

    flags = () if language == "c++" else ("-fgnu89-inline",)
    bitcode = clang(language, _keep_unused_functions(text), "-c", "-emit-llvm", "-O1", *flags)
    try:
        module = llvm.parse_bitcode(bitcode, llvm.create_context())
    except RuntimeError:
        raise Error(
            f"llvmlite cannot read what clang {version('clang')} writes. Upgrade llvmlite, or put "
            "an older clang first on the PATH."
        ) from None
    counts: Counter[str] = Counter()
    for function in module.functions:
        counts["TotalFuncs"] += 1
        successors = {_address(block): _count_block(block, counts) for block in function.blocks}
        in_degree = Counter(target for targets in successors.values() for target in targets)
        for block, targets in successors.items():
            ins, outs = edges = in_degree[block], len(targets)
            counts.update(onePred=ins == 1, twoPred=ins == 2, morePreds=ins > 2)
            counts.update(oneSuccessor=outs == 1, twoSuccessor=outs == 2, NumEdges=outs)
            counts.update(onePredOneSuc=edges == (1, 1), onePredTwoSuc=edges == (1, 2))
            counts.update(twoPredOneSuc=edges == (2, 1), twoEach=edges == (2, 2))
            counts["CriticalCount"] += sum(outs > 1 and in_degree[t] > 1 for t in targets)
    counts["BranchCount"] = counts["Br"]
    counts["TotalMemInst"] = sum(counts[name] for name in _MEMORY)
    counts["testUnary"] = sum(counts[name] for name in _UNARY)
    return counts


def _keep_unused_functions(text: str) -> str:
    """Mark static and inline functions as used, or clang would drop those that nothing calls."""
    code = lexing.blank_out(source := lexing.to_source(text))
    starts = [item.start for item in lexing.top_level_items(code) if item.kind == "function"]
    edits = ((at, at, b"__attribute__((used)) ") for at in starts if _INTERNAL.match(code, at))
    return lexing.apply_edits(source, edits)


def _count_block(block: "ValueRef", counts: Counter[str]) -> list[int | None]:
    """Add a basic block's features to `counts`, and return the addresses of its successors."""
    instructions, phis, incoming = list(block.instructions), 0, 0
    for instruction in instructions:
        name = _OPCODES.get(instruction.opcode.replace("_", ""), "")
        operands = list(instruction.operands)
        counts[name] += 1
        for operand in operands:
            if operand.value_kind.name == "constant_int":
                kind, _, value = str(operand).partition(" ")
                counts["const32Bit"] += kind == "i32"
                counts["const64Bit"] += kind == "i64"
                counts["numConstZeroes"] += value in ("0", "false")
                counts["numConstOnes"] += value in ("1", "true")
        if name == "PHI":
            phis, incoming = phis + 1, incoming + len(operands)
        elif name == "Br":
            counts["UncondBranches"] += len(operands) == 1
        elif name == "Call" and operands[-1].value_kind.name == "function":
            counts["returnInt"] += instruction.type.type_kind.name == "integer"
        elif name in _BINARY:
            counts["binaryConstArg"] += any(operand.is_constant for operand in operands)
    counts.update(TotalBlocks=1, TotalInsts=len(instructions), ArgsPhi=incoming, BeginPhi=phis > 0)
    counts["BBNoPhi" if not phis else "BB03Phi" if phis <= 3 else "BBHiPhi"] += 1
    counts["BBNumArgsHi" if incoming > 5 else "BBNumArgsLo"] += incoming > 0
    counts["BlockLow" if len(instructions) < 15 else "BlockMid"] += len(instructions) <= 500
    # `operands` now belongs to the last instruction, which is the block's terminator.
    return [_address(target) for target in operands if target.value_kind.name == "basic_block"]


def _address(value: "ValueRef") -> int | None:
    """Identify a value by its address in LLVM, because blocks need not have names."""
    return ctypes.cast(value._ptr, ctypes.c_void_p).value
