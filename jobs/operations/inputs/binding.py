"""All of a launch's or a restart's parameters, ready to store."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from django.db.models import QuerySet

from jobs.conflicts import Action, Code, Conflict, Remedy
from jobs.definition.blueprint import Blueprint
from jobs.definition.parameters import Parameter, ParameterKind
from jobs.files import storage
from jobs.models import ExecutionKind, JobExecution, Status, StoredFile
from jobs.operations import identity
from jobs.operations.inputs.files import BadParameterValue, Incoming, Staging
from jobs.operations.inputs.parameters import READ_OPTIONS, bind_option, bind_value, is_blank, unknown_names
from jobs.operations.refusals import BadParameters, Conflicting
from jobs.parameters import arguments

Found = list[Incoming | StoredFile]


class Binding:
    """With `earlier`, the stored parameters of an execution that is restarted, whatever is not given stays."""

    def __init__(
        self, job: Blueprint, given: Mapping[str, Any], staging: Staging, earlier: Mapping[str, Any] | None = None
    ) -> None:
        self._job = job
        self._given = given
        self._staging = staging
        self._earlier = earlier or {}
        self._errors = unknown_names(job, given)
        self._stored: dict[str, Any] = {}
        self._found: dict[str, tuple[str, Found]] = {}
        self._options: dict[str, dict[str, str]] = {}

    def bind(self, *, pass_over_loaded: bool = False) -> dict[str, Any]:
        """No file is copied until every value is known to be good."""
        for name, parameter in self._job.parameters.items():
            with self._blaming(name):
                self._check(parameter)
        if self._errors:
            raise BadParameters(self._errors)
        for name, (label, files) in self._found.items():
            self._stored[name] = self._store(
                self._job.parameters[name], label, files, pass_over_loaded=pass_over_loaded
            )
        for name, options in self._options.items():
            if self._stored[name]:
                self._stored[name] = self._with_options(name, options)
        return {name: self._stored[name] for name in self._job.parameters}

    def _check(self, parameter: Parameter) -> None:
        name, given = parameter.name, self._given.get(parameter.name)
        # A form cannot show a secret or a file again, so leaving one empty keeps it.
        left_alone = is_blank(given) if parameter.secret or parameter.takes_files else name not in self._given
        if parameter.takes_files:
            self._check_options(name)
        if left_alone and name in self._earlier:
            self._stored[name] = self._earlier[name]
        elif parameter.takes_files and not is_blank(given):
            self._found[name] = self._staging.find(parameter, given, is_correction=bool(self._earlier.get(name)))
        else:
            self._stored[name] = bind_value(self._job, parameter, given)

    def _check_options(self, name: str) -> None:
        options = dict((self._earlier.get(name) or {}).get("options", {}))
        for option in READ_OPTIONS:
            if (key := f"{name}.{option}") in self._given:
                with self._blaming(key):
                    options[option] = bind_option(key, self._given[key])
        self._options[name] = {option: value for option, value in options.items() if value is not None}

    def _with_options(self, name: str, options: Mapping[str, str]) -> dict[str, Any]:
        """An encoding belongs to a file's bytes. Unless it is given, a file has the one that it was read in before."""
        value, earlier = self._stored[name], self._earlier.get(name)
        known = _encodings(earlier) | _encodings(self._staging.referred_to.get(name))
        old = {file["sha256"] for file in arguments.files_in(earlier)}
        files = arguments.files_in(value)
        if f"{name}.encoding" in self._given:
            brought = {file["sha256"] for file in files} - old
            known |= dict.fromkeys(brought or old, options.get("encoding"))
        encodings = [known.get(file["sha256"]) for file in files]
        shared = {option: text for option, text in {**options, "encoding": encodings[0]}.items() if text}
        if "files" not in value:
            return {**value, "options": shared}
        plain = ({key: member for key, member in file.items() if key != "options"} for file in files)
        own = [
            file if encoding == encodings[0] else {**file, "options": {"encoding": encoding}}
            for file, encoding in zip(plain, encodings, strict=True)
        ]
        return {**value, "files": own, "options": shared}

    def _store(self, parameter: Parameter, label: str, files: Found, *, pass_over_loaded: bool) -> dict[str, Any]:
        if parameter.kind == ParameterKind.FILE:
            return dict(self._encode(files[0]))
        if earlier := self._earlier.get(parameter.name):
            return self._corrected_folder(parameter, earlier, files)
        is_the_input = pass_over_loaded and identity.input_parameters(self._job) == [parameter.name]
        wanted = self._not_yet_loaded(files) if is_the_input else files
        return {"name": label, "files": list(map(self._encode, wanted)), "passed_over": len(files) - len(wanted)}

    def _corrected_folder(self, parameter: Parameter, earlier: Mapping[str, Any], files: Found) -> dict[str, Any]:
        """The list of files was fixed at launch. A restart only swaps in those of the same names."""
        corrected = {file.name: file for file in files}
        unknown = corrected.keys() - {file["name"] for file in earlier["files"]}
        # The folder may still hold the files that the launch passed over.
        if strangers := sorted(file.name for file in self._not_loaded([corrected[name] for name in unknown])):
            problem = (
                f"{strangers[0]} was not among the files of {parameter.name} at launch, and a restart adds none. "
                "Give a corrected file its old name, and launch new files by themselves."
            )
            raise BadParameters({parameter.name: problem})
        swapped = [
            self._encode(corrected[old["name"]]) if old["name"] in corrected else old for old in earlier["files"]
        ]
        return {**earlier, "files": swapped}

    def _not_yet_loaded(self, files: Found) -> Found:
        if wanted := self._not_loaded(files):
            return wanted
        last = self._completed().filter(inputs__sha256__in=list(map(_sha256, files))).order_by("id").last()
        if len(files) == 1:
            message, when = f"{files[0].name} is already loaded{f', by {last}' if last else ''}.", "To load it again"
        else:
            message = f"All {len(files):,} files are already loaded{f', the last by {last}' if last else ''}."
            when = "To load them again"
        raise Conflicting(Conflict(Code.ALREADY_COMPLETE, message, [Remedy(Action.NEW, when)], last))

    def _not_loaded(self, files: Found) -> Found:
        hashes = list(map(_sha256, files))
        loaded = set(self._completed().filter(inputs__sha256__in=hashes).values_list("inputs__sha256", flat=True))
        # In this order, so that an execution which is pruned in between is seen by one of the two.
        pruned = identity.alike(self._job, self._stored).filter(pruned_inputs__overlap=hashes)
        loaded.update(digest for instance in pruned for digest in instance.pruned_inputs or ())
        return [file for file, digest in zip(files, hashes, strict=True) if digest not in loaded]

    def _completed(self) -> QuerySet[JobExecution]:
        alike = identity.alike(self._job, self._stored)
        return JobExecution.objects.filter(instance__in=alike, kind=ExecutionKind.RUN, status=Status.COMPLETED)

    def _encode(self, file: Incoming | StoredFile) -> storage.FileEntry:
        return arguments.encode_file(self._staging.store(file))

    @contextmanager
    def _blaming(self, name: str) -> Iterator[None]:
        try:
            yield
        except BadParameterValue as error:
            self._errors[name] = str(error)


def keeping_what_was_left_out(
    job: Blueprint, given: Mapping[str, Any], earlier: Mapping[str, Any], stored: Mapping[str, Any]
) -> dict[str, Any]:
    """For a launch that restarts an instance. What it does not give stays as it was, whatever the defaults are now."""
    kept = dict(stored)
    for name in job.parameters.keys() & earlier.keys():
        if name not in given or (job.parameters[name].secret and is_blank(given[name])):
            kept[name] = earlier[name]
        elif (
            arguments.files_in(stored[name]) and arguments.files_in(earlier[name]) and job.parameters[name].identifying
        ):
            options = {key: value for key, value in earlier[name]["options"].items() if f"{name}.{key}" not in given}
            kept[name] = {**stored[name], "options": options | stored[name]["options"]}
    return kept


def _encodings(value: Any) -> dict[str, str | None]:
    """By each file's hash."""
    files = arguments.files_in(value)
    return {file["sha256"]: {**value["options"], **file.get("options", {})}.get("encoding") for file in files}


def _sha256(file: Incoming | StoredFile) -> str:
    return file.sha256 if isinstance(file, StoredFile) else file.sha256()
