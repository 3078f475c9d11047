"""The old home of these names."""

from elocute.data.cache.contents import Member, as_member, file_of, member_at  # noqa: F401
