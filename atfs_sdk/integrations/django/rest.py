"""A serializer field for Django REST framework."""

from typing import Any

from atfs_sdk.errors import AtfsError, BadImage
from atfs_sdk.extras import needs_extra
from atfs_sdk.integrations.django import conf, fields, files
from atfs_sdk.integrations.django.forms import find_protected_field
from atfs_sdk.integrations.gate import GateOptions
from atfs_sdk.integrations.web.error_responses import build_error_response

with needs_extra("rest"):
    from rest_framework import exceptions, serializers


class ProtectedImageField(serializers.FileField):
    """Validates to the protected photo, and takes `protector` and the adapters' options.

    `ModelSerializer` picks it for our model field. It then only checks the photo, which the model
    protects when it is saved.
    """

    def __init__(self, **kwargs: Any) -> None:
        names = kwargs.keys() & {"protector", *GateOptions.__optional_keys__} - {"other_files"}
        self._protection = {name: kwargs.pop(name) for name in names}
        super().__init__(**kwargs)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        """Copy the field, as each serializer does, but share its protector."""
        memo.update({id(value): value for value in self._protection.values()})
        return super().__deepcopy__(memo)

    def to_internal_value(self, data: Any) -> Any:
        if self._get_model_field():
            self.max_length = None  # A long name is shortened when it is stored.
        file = super().to_internal_value(data)
        context = {
            "request": self.context.get("request"),
            "instance": getattr(self.parent, "instance", None),
        }
        files.add_hook_context(
            file, **{key: value for key, value in context.items() if value is not None}
        )
        upload = files.describe_upload(file, file.name, "django.rest", field=self.field_name)
        try:
            if field := self._get_model_field():
                field.check_photo(file, upload)
                return file
            gate = conf.create_gate(in_request=True, **self._protection, other_files="refuse")
            return files.DjangoUploadProcessor(gate, file, upload).process()[0]
        except BadImage as error:
            raise serializers.ValidationError(str(error), code="invalid_image") from error
        except AtfsError as error:
            raise _to_api_error(error, upload.request_id) from error

    def _get_model_field(self) -> Any:
        if self._protection or not isinstance(self.parent, serializers.ModelSerializer):
            return None
        return find_protected_field(self.parent.Meta.model, self.source)


def _to_api_error(error: AtfsError, request_id: str | None) -> exceptions.APIException:
    response = build_error_response(error, request_id)
    api_error = exceptions.APIException(response.message)
    api_error.status_code, api_error.wait = (
        response.status,
        int(response.headers.get("Retry-After", 0)),
    )
    return api_error


serializers.ModelSerializer.serializer_field_mapping[fields.ProtectedImageField] = (
    ProtectedImageField
)
