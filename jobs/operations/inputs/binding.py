"""All of a launch's or a restart's parameters, ready to store."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from jobs.definition.blueprint import Blueprint
from jobs.definition.parameters import Kind, Parameter
from jobs.engine import arguments
from jobs.models import JobExecution, JobInstance, Status, StoredFile
from jobs.operations import identity
from jobs.operations.inputs.files import BadValue, Incoming, Staging
from jobs.operations.inputs.parameters import READ_OPTIONS, bind_option, bind_value, is_blank, unknown_names
from jobs.operations.refusals import BadParameters, Refusal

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
                self._stored[name] = {**self._stored[name], "options": options}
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
            self._found[name] = self._staging.find(parameter, given)
        else:
            self._stored[name] = bind_value(self._job, parameter, given)

    def _check_options(self, name: str) -> None:
        options = dict((self._earlier.get(name) or {}).get("options", {}))
        for option in READ_OPTIONS:
            if (key := f"{name}.{option}") in self._given:
                with self._blaming(key):
                    options[option] = bind_option(key, self._given[key])
        self._options[name] = {option: value for option, value in options.items() if value is not None}

    def _store(self, parameter: Parameter, label: str, files: Found, *, pass_over_loaded: bool) -> dict[str, Any]:
        if parameter.kind == Kind.FILE:
            return self._encode(files[0])
        if earlier := self._earlier.get(parameter.name):
            return self._corrected_folder(parameter, earlier, files)
        is_the_input = pass_over_loaded and identity.input_parameters(self._job) == [parameter.name]
        wanted = self._not_yet_loaded(label, files) if is_the_input else files
        return {"name": label, "files": list(map(self._encode, wanted)), "passed_over": len(files) - len(wanted)}

    def _corrected_folder(self, parameter: Parameter, earlier: Mapping[str, Any], files: Found) -> dict[str, Any]:
        """The list of files was fixed at launch. A restart only swaps in those of the same names."""
        corrected = {file.name: file for file in files}
        if corrected.keys().isdisjoint(file["name"] for file in earlier["files"]):
            problem = (
                f"None of these files is named like one of {parameter.name}'s. Give a corrected file its old name."
            )
            raise BadParameters({parameter.name: problem})
        swapped = [
            self._encode(corrected[old["name"]]) if old["name"] in corrected else old for old in earlier["files"]
        ]
        return {**earlier, "files": swapped}

    def _not_yet_loaded(self, label: str, files: Found) -> Found:
        hashes = [file.sha256 if isinstance(file, StoredFile) else file.sha256() for file in files]
        family = identity.family_of(self._job, self._stored)
        completed = JobExecution.objects.filter(
            job_name=self._job.name,
            instance__family=family,
            series=0,
            status=Status.COMPLETED,
            inputs__sha256__in=hashes,
        )
        loaded = set(completed.values_list("inputs__sha256", flat=True))
        # In this order, so that an execution which is pruned in between is seen by one of the two.
        pruned = JobInstance.objects.filter(job_name=self._job.name, family=family, pruned_inputs__overlap=hashes)
        loaded.update(digest for instance in pruned for digest in instance.pruned_inputs or ())
        if loaded.issuperset(hashes):
            last = completed.order_by("id").last()
            by = f", the last by {last}" if last else ""
            message = f"Every file in {label} is already loaded{by}. To load them again, use --new."
            raise Refusal(message, code="already_complete", execution=last)
        return [file for file, digest in zip(files, hashes, strict=True) if digest not in loaded]

    def _encode(self, file: Incoming | StoredFile) -> dict[str, Any]:
        return arguments.encode_file(self._staging.store(file))

    @contextmanager
    def _blaming(self, name: str) -> Iterator[None]:
        try:
            yield
        except BadValue as error:
            self._errors[name] = str(error)
