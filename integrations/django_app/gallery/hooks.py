"""The hook that applies a member's opt-out."""

from atfs_sdk import Skip


class MembersChoice:
    """A member who opts out gets no perturbation. Their photos still lose their location."""

    def should_protect(self, upload):
        instance = upload.context["instance"]
        member = getattr(instance, "owner", instance)
        return None if member.protect_photos else Skip("the member opted out")
