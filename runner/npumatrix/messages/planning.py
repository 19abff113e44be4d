"""What is recorded while sources are fetched, patches are applied and tests are chosen."""

from collections.abc import Sequence

from npumatrix.messages import Template

_NAMES_SHOWN = 10


def listed(names: Sequence[str]) -> str:
    """Return some names for a message, and a count of the rest."""
    shown = ", ".join(names[:_NAMES_SHOWN])
    if len(names) > _NAMES_SHOWN:
        return f"{shown} and {len(names) - _NAMES_SHOWN} more"
    return shown


# Other programs
COMMAND_FAILED = Template("command-failed", "{what} failed with status {status}:\n{output}")
NO_ANSWER = Template("no-answer", "{program} gave no answer in {seconds} s")
CANNOT_START = Template("cannot-start", "cannot start {program}: {reason}. Install it, or put it on PATH.")

# Sources
NOT_A_REPOSITORY = Template(
    "not-a-repository", "{folder} is not a git repository. For a plain folder use path instead of git."
)
NOT_A_FOLDER = Template("not-a-folder", "{folder} is not a folder. Relative paths start at matrix.toml.")
NO_LOCAL_REF = Template("no-local-ref", '{folder} has no branch, tag or commit "{ref}".{hint}')
NO_REMOTE_REF = Template("no-remote-ref", '{url} has no branch or tag "{ref}".{hint}')
UNREACHABLE = Template(
    "source-unreachable",
    "cannot fetch {url}. Check the network and the URL, or name a mirror with --source NAME=REPO.\n{cause}",
)
TOO_SHALLOW = Template("too-shallow", "{folder} is too shallow to reach back to {since}. Run `git fetch --unshallow`.")
NO_HISTORY = Template("no-history", "{key} needs git's history, and {origin} is not in a repository.")
CHANGED_WHILE_COPIED = Template("changed-while-copied", "{folder} changed while it was being copied. Run again.")
UNREADABLE = Template("source-unreadable", "cannot read {path} of {origin}: {reason}.")
CONTENT_LACKING = Template("content-lacking", "{path} is needed, but {origin} lacks its content. Use a complete clone.")
LFS_POINTER = Template(
    "lfs-pointer",
    "{path} is needed, but {origin} holds only a Git LFS pointer to it. Run `git lfs pull` in a clone and name that "
    "with --source, or leave the file out with exclude.",
)
SUBMODULE_LACKING = Template(
    "submodule-lacking",
    "the submodule {path} is needed, but could not be fetched. Run `git submodule update --init` in a clone and name "
    "that with --source, or leave it out with exclude.\n{cause}",
)
SUBMODULE_LEFT_OUT = Template(
    "submodule-left-out",
    "suite {suite}: the submodule {path} was left out, but is named in {files}. If needed, add it to submodules.",
)
SUBMODULE_HAS_NO_URL = Template("submodule-has-no-url", ".gitmodules gives no URL for {path} that can be used.")
NO_SUCH_SUBMODULE = Template("no-such-submodule", '{origin} has no submodule "{path}". Check submodules.{hint}')
NO_SUCH_FOLDER = Template("no-such-folder", '{origin} has no folder "{folder}". Check cwd and pythonpath.')
INCLUDED_ABSENT = Template("included-absent", "suite {suite}: {source} lacks {count} to include: {paths}")
CANNOT_OVERLAY = Template(
    "cannot-overlay",
    "--overlay: your change to {path} does not fit that file of {ref}. Port it in a checkout of {ref}.",
)

# Patches
EMPTY_PATCH_SET = Template(
    "empty-patch-set", "patch set {name}: {source}:{folder} holds no patch. Check from, or set optional = true."
)
PATCH_FAILED = Template("patch-failed", "patch {patch}: {error}")
UNCHOSEN_PATCH_FAILED = Template("unchosen-patch-failed", "patch {patch}: {error} (no chosen test is in that file)")
PATCHES_FUZZY = Template(
    "patches-fuzzy", "{count} applied only with fuzz, and may have changed the wrong lines. Refresh: {patches}"
)
HUNK_FUZZY = Template("hunk-fuzzy", "hunk {number} applied{detail}")
HUNK_MOVED = Template("hunk-moved", "hunk {number} applied{detail}")
PATCH_LEAVES_OUT = Template("patch-leaves-out", 'line {line} says "{text}", but the patch does not add or remove it')
NOT_COMPILED = Template(
    "not-compiled", "{path} could not be checked: this Python cannot compile the unpatched file either"
)

# Choosing tests
NEEDS_NPU = Template("needs-npu", 'the suite needs an NPU (needs = "npu"), and this is a CPU run')
ENTRY_ABSENT = Template("entry-absent", 'suite {suite}: "{entry}" is not in this version, so it did not run here')
NO_PATCHES = Template("no-patches", "suite {suite}: this version has no patches, so there are no patched tests to run")
ENTRY_ELSEWHERE = Template(
    "entry-elsewhere", 'suite {suite}: "{entry}" matches no test in the chosen environments. {env} has it.'
)
TARGET_UNMATCHED = Template("target-unmatched", '"{target}" matches no test file of the chosen suites')
API_UNMATCHED = Template("api-unmatched", '--api: no chosen test is about "{glob}".{hint}')
EXCLUDE_UNMATCHED = Template("exclude-unmatched", 'suite {suite}: "{entry}" in exclude matches no file.{hint}')
CASE_PATHS_UNMATCHED = Template("case-paths-unmatched", "{list}: no file matches {entries}.{hint}")
NOTHING_RECENT = Template("nothing-recent", "suite {suite}: none of its tests has changed since {since}")

# The surface
NO_SURFACE = Template("no-surface", "the support docs could not be read, so their APIs have no rows: {cause}")
NO_DOCS = Template("no-support-docs", "{location} holds no support docs. Check docs and ref in [surface].")
NO_DOCS_FOR_VERSION = Template(
    "no-docs-for-version", "the support docs have no folder for torch {version}, so they add no rows here"
)
