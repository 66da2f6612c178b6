"""A form field and a validator that accept every supported photo, HEIC included."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from django import forms

from atfs_sdk.errors import BadImage
from atfs_sdk.integrations.django import conf
from atfs_sdk.integrations.django.field_store import is_protected_image_field
from atfs_sdk.integrations.django.files import (
    DjangoUploadProcessor,
    describe_upload,
    get_request_state,
)
from atfs_sdk.integrations.django.internals import is_committed


@contextmanager
def as_validation_error() -> Iterator[None]:
    try:
        yield
    except BadImage as error:
        raise forms.ValidationError(str(error), code="invalid_image") from error


def validate_photo(file: Any) -> None:
    """For a `FileField` that holds uploads privately until they are protected."""
    if not is_committed(file):
        with as_validation_error():
            gate = conf.create_gate(in_request=False)  # The protection itself runs later.
            gate.check_photo(file, describe_upload(file, file.name, "django.form"))


def find_protected_field(model: Any, name: str | None) -> Any:
    """Return the model's `ProtectedImageField` of this name, if it has one."""
    fields = model._meta.fields if model else ()
    return next((f for f in fields if f.name == name and is_protected_image_field(f)), None)


class ProtectedImageFormField(forms.FileField):
    """Cleans to the protected photo. One that cannot be protected is a validation error.

    In a `ModelForm` with a `ProtectedImageField`, it only checks the photo, and the model field
    protects it on save. Hooks then see the finished instance, and sizes come from the upload.
    """

    def __init__(self, *, protection: dict[str, Any] | None = None, **kwargs: Any) -> None:
        self._protection = protection or {}
        self._context: dict[str, Any] = {}
        super().__init__(**kwargs)

    def get_bound_field(self, form: forms.BaseForm, field_name: str) -> forms.BoundField:
        """Record the form for the hooks. Each form has its own copy of the field."""
        self._context = {"form": form, "field": field_name}
        if isinstance(form, forms.BaseModelForm):
            self._context["instance"] = form.instance
        return super().get_bound_field(form, field_name)

    def to_python(self, data: Any) -> Any:
        if (file := super().to_python(data)) is None:
            return None
        self._link_original_to_form(file)
        if self._is_protected_by_model():
            return file
        gate = conf.create_gate(in_request=True, **self._protection | {"other_files": "refuse"})
        with as_validation_error():
            upload = describe_upload(file, file.name, "django.form", **self._context)
            output = DjangoUploadProcessor(gate, file, upload).process()[0]
        self._link_original_to_form(output)
        return output

    def widget_attrs(self, widget: forms.Widget) -> dict[str, Any]:
        return {} if "accept" in widget.attrs else {"accept": "image/*,.heic,.heif"}

    def _link_original_to_form(self, file: Any) -> None:
        """Have the original deleted if the form has errors, although the status is then 200."""
        state, form = get_request_state(), self._context.get("form")
        if state and form is not None and (record := state.find_record(file)):
            record.forms.append(form)

    def _is_protected_by_model(self) -> bool:
        if "instance" not in self._context:
            return False
        meta, name = self._context["form"]._meta, self._context["field"]
        field = find_protected_field(meta.model, name)
        is_saved = name in (meta.fields or [name]) and name not in (meta.exclude or [])
        return field is not None and is_saved and self._protection in ({}, field.protection)
