"""The InstCount and Autophase features, counted on the LLVM IR that clang makes at -O1.

Their names and order are CompilerGym's.
"""

import ctypes
import re
from collections import Counter
from functools import lru_cache
from typing import Any

from tokenloom.cleaning.code import lexing
from tokenloom.cleaning.code.compiler import clang, version
from tokenloom.core.errors import Error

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


def _between(first: str, last: str) -> tuple[str, ...]:
    return INSTCOUNT[INSTCOUNT.index(first) : INSTCOUNT.index(last) + 1]


_OPCODES = {name.lower(): name for name in INSTCOUNT} | {"cmpxchg": "AtomicCmpXchg"}
_BINARY = _between("Add", "Xor")
_UNARY = {"Alloca", "Load", "FNeg", "VAArg", "ExtractValue", *_between("Trunc", "AddrSpaceCast")}
_MEMORY = ("GetElementPtr", "Load", "Store", "Call", "Invoke", "Alloca")
_INTERNAL = re.compile(rb"(?!template)[\w\s]*?\b(static|inline)\b")
_BY_EDGES = {(1, 1): "onePredOneSuc", (1, 2): "onePredTwoSuc", (2, 1): "twoPredOneSuc"}


def instcount(language: str, text: str) -> list[float]:
    return [_counts(language, text)[name] for name in INSTCOUNT]


def autophase(language: str, text: str) -> list[float]:
    counts = _counts(language, text)
    return [counts[n[3:-4] if n[:3] + n[-4:] == "NumInst" else n] for n in AUTOPHASE]


@lru_cache(1)
def _counts(language: str, text: str) -> Counter[str]:
    import llvmlite.binding as llvm

    flags = ["-c", "-emit-llvm", "-O1", *["-fgnu89-inline"] * (language != "c++")]
    bitcode = clang(language, _all_emitted(text), *flags)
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
        edges = {_address(block): _count_block(block, counts) for block in function.blocks}
        before = Counter(target for targets in edges.values() for target in targets)
        for block, targets in edges.items():
            into, out = before[block], len(targets)
            counts[("", "onePred", "twoPred", "morePreds")[min(into, 3)]] += 1
            counts[("", "oneSuccessor", "twoSuccessor", "")[min(out, 3)]] += 1
            counts[_BY_EDGES.get((into, out), "twoEach" * (into == out == 2))] += 1
            counts["NumEdges"] += out
            counts["CriticalCount"] += sum(out > 1 and before[target] > 1 for target in targets)
    counts["BranchCount"] = counts["Br"]
    counts["TotalMemInst"] = sum(counts[name] for name in _MEMORY)
    counts["testUnary"] = sum(counts[name] for name in _UNARY)
    return counts


def _all_emitted(text: str) -> str:
    """Left alone, clang drops each static or inline function that nothing calls."""
    bare = lexing.skeleton(source := lexing.as_source(text))
    starts = [item.start for item in lexing.items(bare) if item.kind == "function"]
    marked = ((at, at, b"__attribute__((used)) ") for at in starts if _INTERNAL.match(bare, at))
    return lexing.edited(source, marked)


def _count_block(block: Any, counts: Counter[str]) -> list[int | None]:
    """Returns its successors."""
    instructions, phis, incoming = list(block.instructions), 0, 0
    for instruction in instructions:
        name = _OPCODES.get(instruction.opcode.replace("_", ""), "")
        operands = list(instruction.operands)
        counts[name] += 1
        for operand in operands:
            if operand.value_kind.name == "constant_int":
                kind, _, value = str(operand).partition(" ")
                counts[{"i32": "const32Bit", "i64": "const64Bit"}.get(kind, "")] += 1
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
    return [_address(target) for target in operands if target.value_kind.name == "basic_block"]


def _address(value: Any) -> int | None:
    return ctypes.cast(value._ptr, ctypes.c_void_p).value
