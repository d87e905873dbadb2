"""Prints docs/api.md: each public declaration in the headers, with its /// comment."""

import itertools
import re
import sys
import textwrap
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from clang.cindex import AccessSpecifier, Cursor, CursorKind, Index, PrintingPolicy, PrintingPolicyProperty

HEADERS = Path(__file__).parents[1] / "include/gshard"
FOLDERS = [
    "base",
    "sharding",
    "backend",
    "comm",
    "core",
    "ops",
    "nn",
    "moe",
    "train",
    "io",
    "perf",
    "testing",
    "interop",
]
INCLUDED = ["elementwise", "testing", "interop/dlpack", "interop/eigen", "interop/span"]
SOURCE = "".join(f"#include <gshard/{name}.hpp>\n" for name in INCLUDED)
FLAGS = [
    "-std=c++20",
    f"-I{HEADERS.parent}",
    "-isystem/usr/include/eigen3",
    "-DGSHARD_USE_COMPILED",
    "-DGSHARD_HAS_MPI",
]
SCOPES = {"STRUCT_DECL", "CLASS_DECL", "CLASS_TEMPLATE", "CLASS_TEMPLATE_PARTIAL_SPECIALIZATION", "ENUM_DECL"}
MEMBERS = {"CXX_METHOD", "CONSTRUCTOR", "CONVERSION_FUNCTION", "FIELD_DECL", "ENUM_CONSTANT_DECL", "FRIEND_DECL"}
OTHERS = {
    "FUNCTION_DECL",
    "FUNCTION_TEMPLATE",
    "VAR_DECL",
    "CONCEPT_DECL",
    "TYPE_ALIAS_DECL",
    "TYPE_ALIAS_TEMPLATE_DECL",
    "UNEXPOSED_DECL",  # a variable template
}
PLAINER = [
    (r"(?<!=) \{ ?\}$", ""),
    (r'\[\[nodiscard\(""\)\]\] ?|\binline |\bgshard::| : (public )?detail::(handle|tag::\w+(<.*>)?)', ""),
    (r"^((?:template <.*> )?(?:static )?(?:concept|using|constexpr \S+) \w+ = ).*(detail::|2147483647).*", r"\1..."),
    (
        r"detail::(operand|scalar|shape_for|fixed_string|dual_operands|dlpack_tensor|inferred|optional_input|slot_count|routing_for|inputs_for|adopted)",
        r"\1",
    ),
    (r"detail::(spec|output)_ndim<(\w+)>", r"dimensions of \2"),
    (r"^scalar<(.*?)>(?= \w+\()", r"sharded_tensor<\1, Mesh, spec<>>"),
    (r"^(sharded_tensor<)weight_type", r"\1accumulator_t<T>"),
    (r"^flags<(.*)> ", r"optional_input<bool tensor> "),
    (r"^optional_input<sharded_tensor<.*(groups|heads|score_type).*>>> ", "optional_input<tensor> "),
    (r"detail::tag::dual_flags<A, N>", "comparison of duals"),
    (r"detail::logits_for<X>", "logits of X"),
    (r"^template <detail::mpi_handle Communicator> (.*)Communicator", r"\1MPI_Comm"),
    (r"detail::optimizer_rule", "std::variant<sgd, adamw, adafactor>"),
    (r"typename detail::expert_matrix<(.*)>::type", r"expert_matrix<\1>"),
    (r"std::type_identity_t<(\w+<\w+>)>", r"\1"),
    (r" ([&*]+)(?=\w|\.\.\.| \.\.\.) ?", r"\1 "),
    (r" \.\.\.(?=\w)", "... "),
]
WIDTH = 120
PREFACE = """# API reference

`scripts/api-reference` writes this page from the headers. Include `<gshard/gshard.hpp>`; `<gshard/elementwise.hpp>` for
`dual`, `elementwise` and `moe::block`; `<gshard/testing.hpp>` for `testing/`; and the headers of `interop/` by name.
The other headers may move. [Backends](backends.md#inside-a-kokkos-program) has the names that need Kokkos,
and the macros `GSHARD_FUNCTION` and `GSHARD_LAMBDA`. The other macro is [`GSHARD_FIELDS`](training.md#trees).

These stand for types that you pass or receive, but never name:

| Shown as | Is |
|---|---|
| `operand`, `scalar`, `operand_or_scalar` | A tensor or `moe::tokens`; a number; either |
| `adopted<T>` | What `adopt` gives |
| `dual_operands` | Duals and numbers, with at least one dual |
| `dlpack_tensor` | `DLManagedTensor` or `DLManagedTensorVersioned` |
| `fixed_string` | A string literal |
| `shape_for<Spec>` | A `shape` with a size for each dimension |
| `inferred` | No spec, so that the operands decide it |
| `optional_input<Tensor>` | A `std::optional` that also takes a coarser layout, and slices it |
| `slot_count` | A `std::optional<std::int64_t>` that refuses fractions |
| `routing_for<Logits>`, `inputs_for<Logits>` | The `moe::routing` and `moe::router_inputs` of those logits |
| `expert_matrix<T, Mesh, Experts, Rows, Columns>` | A tensor with those splits, less `Experts` if they are shared |"""


def signature(cursor: Cursor) -> str:
    policy = PrintingPolicy.create(cursor)
    policy.set_property(PrintingPolicyProperty.TerseOutput, 1)
    text = " ".join(cursor.pretty_printed(policy).split())
    text = re.sub(r"\d\.\d+(E-\d+)?", lambda number: f"{float(number[0]):g}", text)
    for noise, plain in PLAINER:
        text = re.sub(noise, plain, text)
    if cursor.kind.name == "CONSTRUCTOR" or cursor.spelling.startswith(f"{cursor.semantic_parent.spelling}<"):
        text = text.replace(cursor.spelling, cursor.semantic_parent.spelling)
    return text.strip()


def is_public(cursor: Cursor) -> bool:
    if cursor.kind.name == "FRIEND_DECL":
        return "operator" in signature(cursor)
    if cursor.kind.name not in SCOPES | MEMBERS | OTHERS or (cursor.kind.name in SCOPES and not cursor.is_definition()):
        return False
    hidden = cursor.access_specifier in (AccessSpecifier.PRIVATE, AccessSpecifier.PROTECTED)
    return not hidden and not re.search(r"\bgshard_|= delete|detail::(executor|step|pack)\b", signature(cursor))


def comment_of(cursor: Cursor) -> list[str]:
    """Clang would give a macro's declarations the last comment before them, however far back."""
    lines = Path(cursor.location.file.name).read_text().splitlines()
    first = cursor.extent.start.line - 1
    if "///<" in lines[first]:
        return ["//" + lines[first].split("///<")[1]]
    above = itertools.takewhile(lambda line: line.strip().startswith("///"), reversed(lines[:first]))
    return [line.strip()[1:] for line in above][::-1]


def declaration(cursor: Cursor) -> Iterator[str]:
    yield from comment_of(cursor)
    members = [member for member in cursor.get_children() if cursor.kind.name in SCOPES and is_public(member)]
    end = " {" if members else "," if cursor.kind.name == "ENUM_CONSTANT_DECL" else ";"
    if cursor.kind.name in SCOPES and not members:
        end = " {};"
    yield from textwrap.wrap(signature(cursor) + end, WIDTH, subsequent_indent="    ", break_on_hyphens=False)
    for member in members:
        yield from (f"  {line}" for line in declaration(member))
    if members:
        yield "};"


def public_names(scope: Cursor, namespace: str) -> Iterator[tuple[str, Cursor]]:
    for cursor in scope.get_children():
        if cursor.kind == CursorKind.NAMESPACE and cursor.spelling != "detail":
            yield from public_names(cursor, f"{namespace}::{cursor.spelling}")
        elif (
            cursor.kind.name not in MEMBERS
            and cursor.semantic_parent.kind == CursorKind.NAMESPACE
            and is_public(cursor)
        ):
            yield namespace, cursor


def main() -> None:
    unit = Index.create().parse("all.cpp", FLAGS, [("all.cpp", SOURCE)])
    if unit.diagnostics:
        sys.exit("\n".join(map(str, unit.diagnostics)))
    sections: defaultdict[tuple[Path, str], list[str]] = defaultdict(list)
    for scope in unit.cursor.get_children():
        if scope.kind == CursorKind.NAMESPACE and scope.spelling == "gshard":
            for namespace, cursor in public_names(scope, "gshard"):
                if cursor.get_definition() not in (None, cursor) and not comment_of(cursor):
                    continue
                header = Path(cursor.location.file.name).relative_to(HEADERS)
                sections[header, namespace] += declaration(cursor)
    print(PREFACE)
    for folder in FOLDERS:
        print(f"\n## {folder}/")
        for (header, namespace), lines in sorted(sections.items()):
            if header.parent.name == folder and header.name != "token_refusals.hpp":
                print(f"\n`{header}`, in `{namespace}`:\n\n```cpp", *lines, "```", sep="\n")


if __name__ == "__main__":
    main()
