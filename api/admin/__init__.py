"""The admin API: JSON under `/admin`, behind `auth.admin_token`."""
