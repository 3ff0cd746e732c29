"""Writing a user's results: all of a result's files or none, and over nothing but slant's own.

`kind` names the result, such as "audit" or "edit". A file is replaced only by the same kind, so
that saving an edit cannot take the place of a repaired model's weights.
"""

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock
from safetensors import SafetensorError

from slant.errors import SlantError
from slant.storage import receipts

Content = bytes | Path  # or a finished draft on the same disk, which is moved


def check_outputs(*paths: Path, kind: str) -> None:
    """Refuse now, and not once they have been computed, files that could not be written."""
    with _locked(paths):
        for target in list(map(_target, paths)):
            _check_ours(target, kind)


def write_outputs(files: Mapping[Path, bytes], *, kind: str, remove: Iterable[Path] = ()) -> None:
    """Write all of `files` or none. Those of `remove` that are ours and unedited go with them."""
    _write(files, kind, remove, {})


def is_ours(path: Path, kind: str) -> bool:
    """Whether slant wrote this file as that kind of result, and nobody has edited it since."""
    return path.is_file() and receipts.objection(path.resolve(), kind) is None


def check_folder(out: Path, *, kind: str, overwrite: bool, inputs: Iterable[Path] = ()) -> None:
    """Refuse, before any work, a folder that `writing_folder` could not or should not fill."""
    if out.exists() and not out.is_dir():
        raise SlantError(f"{out} is a file. Give --out a folder that does not exist yet.")
    _check_parent(out)
    earlier = _listed(out, kind)
    if {path.resolve() for path in inputs} & {path.resolve() for path in [out, *earlier]}:
        raise SlantError(
            f"{out} holds this run's own input, which would be lost. Give --out a new folder."
        )
    if not out.exists() or all(path.name == receipts.FOLDER for path in out.iterdir()):
        return
    if not earlier:
        raise SlantError(
            f"{out} already exists, and slant has no record of writing a {kind} there. "
            "Choose another --out, or move or delete that folder yourself."
        )
    if not overwrite:
        raise SlantError(f"{out} already exists. Choose another --out, or add --overwrite.")
    check_outputs(*earlier, kind=kind)


@contextmanager
def writing_folder(out: Path, *, kind: str) -> Iterator[Path]:
    """An empty draft, whose files take the place of the earlier result's if the block ends well.

    Any other file in `out` stays.
    """
    _check_parent(out)
    with ExitStack() as stack:
        with _naming(out):
            draft = stack.enter_context(_scratch(out.resolve()))
        try:
            yield draft
        except Exception as error:
            if failure := _failed_write(error, draft, out):
                raise failure from error
            raise
        names = [path.relative_to(draft) for path in _drafted(draft)]
        listing = receipts.encode(files=[name.as_posix() for name in names])
        files = {out / name: draft / name for name in names}
        _write(files, kind, _listed(out, kind), {_listing(out, kind): listing})


def _listing(out: Path, kind: str) -> Path:
    return out.resolve() / receipts.FOLDER / f"{kind}.files"


def _listed(out: Path, kind: str) -> list[Path]:
    return [out / name for name in receipts.read(_listing(out, kind)).get("files", [])]


def _drafted(draft: Path) -> list[Path]:
    files = (path for path in draft.rglob("*") if path.is_file())
    return sorted(path for path in files if receipts.FOLDER not in path.relative_to(draft).parts)


def _failed_write(error: Exception, draft: Path, out: Path) -> SlantError | None:
    """Libraries seldom say which file they could not write. It is the one that they began last."""
    if isinstance(error, SlantError):
        text = str(error).replace(str(draft), str(out))
        return SlantError(text) if text != str(error) else None
    if isinstance(error, SafetensorError):
        return _unwritten(out / "model.safetensors", error)
    if not getattr(error, "errno", None) and "(os error " not in str(error):  # as Rust words it
        return None
    last = max(_drafted(draft), key=lambda path: path.stat().st_mtime_ns, default=draft)
    path = Path(getattr(error, "filename", None) or last)
    return _unwritten(out / path.relative_to(draft), error) if path.is_relative_to(draft) else None


def _target(path: Path) -> Path:
    """The file that `path` stands for, if one can be written there."""
    path = path.expanduser()
    _check_link(path)
    if path.exists() and not path.is_file():
        what = "a folder" if path.is_dir() else "a device or a pipe"
        raise SlantError(f"{path} is {what}, where a file must go. Move it, or name another.")
    if path.exists() and not os.access(path, os.W_OK):
        raise SlantError(f"{path} is read-only, so slant will not replace it. Choose another name.")
    _check_parent(path.parent)
    _check_parent(receipts.place(target := path.resolve()).parent)
    return target


def _check_parent(folder: Path) -> None:
    nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
    _check_link(nearest)
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        raise SlantError(f"{nearest} is not a folder that you can write to. Choose another place.")


def _check_link(path: Path) -> None:
    if os.path.lexists(path) and not path.exists():
        raise SlantError(
            f"{path} is a link to {path.readlink()}, which does not exist. "
            "Remove the link, or choose another name."
        )


def _check_ours(path: Path, kind: str, content: Content | None = None) -> None:
    """Nothing is lost with an empty file, such as a temporary one, or with one that stays alike."""
    if not path.exists() or not path.stat().st_size or not (why := receipts.objection(path, kind)):
        return
    if content is None or receipts.fingerprint(content) != receipts.fingerprint(path):
        raise SlantError(
            f"{path} {why}, so slant will not replace it. "
            "Choose another name or folder, or move or delete that file yourself."
        )


def _write(
    files: Mapping[Path, Content], kind: str, remove: Iterable[Path], notes: Mapping[Path, bytes]
) -> None:
    with _locked(files):
        targets = {_target(path): content for path, content in files.items()}
    if len(targets) < len(files):
        raise SlantError(f"Two of {', '.join(map(str, files))} are one file. Name them apart.")
    stale = {path.resolve() for path in remove if path.is_file() and not path.is_symlink()}
    with ExitStack() as stack:
        drafts: dict[Path, Path | None] = {}
        scratch = {}
        for path, content in targets.items():
            receipt = receipts.encode(kind=kind, xxh3_128=receipts.fingerprint(content))
            with _naming(path):
                if path.parent not in scratch:
                    scratch[path.parent] = stack.enter_context(_scratch(path.parent))
                for place, each in (path, content), (receipts.place(path), receipt):
                    drafts[place] = _draft(each, scratch[path.parent] / str(len(drafts)))
        for place, note in notes.items():
            with _naming(folder := place.parents[1]):
                drafts[place] = _draft(note, stack.enter_context(_scratch(folder)) / "note")
        with _locked([*targets, *stale]):
            for path in targets:
                _check_ours(path, kind, drafts[path])
            for path in stale - set(targets):
                if is_ours(path, kind):
                    drafts |= {path: None, receipts.place(path): None}
            _swap(drafts)


def _draft(content: Content, draft: Path) -> Path:
    if isinstance(content, bytes):
        draft.write_bytes(content)
    else:
        shutil.move(content, draft)
    return draft


def _inherit(path: Path, draft: Path) -> None:
    """Give a draft the permissions of the file that it is to replace."""
    if (group := path.stat().st_gid) != draft.stat().st_gid:
        with suppress(PermissionError):
            os.chown(draft, -1, group)
    shutil.copystat(path, draft)
    draft.touch()


def _swap(drafts: Mapping[Path, Path | None]) -> None:
    """Only renames, which take no room on the disk. Any failure or interrupt undoes them all."""
    aside = {path: path.with_name(f".{os.urandom(8).hex()}.old") for path in drafts}
    new = [path for path in drafts if not path.exists()]
    try:
        for path, draft in drafts.items():
            with _naming(path):
                if path not in new:
                    if draft:
                        _inherit(path, draft)
                    path.rename(aside[path])
                if draft:
                    draft.replace(path)
    except BaseException:
        for path, old in aside.items():
            if path in new:
                path.unlink(missing_ok=True)
            elif old.exists():
                old.replace(path)
        raise
    for old in aside.values():
        old.unlink(missing_ok=True)


@contextmanager
def _scratch(folder: Path) -> Iterator[Path]:
    """A private folder on the disk of `folder`. What was made for it goes too, unless used."""
    hidden = folder / receipts.FOLDER
    made = [path for path in (hidden, *hidden.parents) if not path.exists()]
    try:
        hidden.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=hidden, prefix="draft-") as scratch:
            yield Path(scratch)
    finally:
        with suppress(OSError):
            if made and list(hidden.iterdir()) == [hidden / "lock"]:
                (hidden / "lock").unlink()
            for path in made:
                path.rmdir()


@contextmanager
def _locked(paths: Iterable[Path]) -> Iterator[None]:
    """Runs that share a folder take turns, so that neither meets half of the other's result."""
    with ExitStack() as stack:
        real = (Path(os.path.realpath(path.expanduser())) for path in paths)
        for hidden in sorted({receipts.place(path).parent for path in real}):
            if os.access(hidden, os.W_OK) and hidden.is_dir():
                stack.enter_context(FileLock(hidden / "lock"))
        yield


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise _unwritten(path, error) from error


def _unwritten(path: Path, error: Exception) -> SlantError:
    return SlantError(
        f"{path} could not be written: {getattr(error, 'strerror', None) or error}. Nothing was "
        "replaced. Make room on that disk, or choose another place."
    )
