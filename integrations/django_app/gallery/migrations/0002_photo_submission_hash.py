# ruff: noqa: RUF012
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("gallery", "0001_initial"),
    ]

    operations = [
        migrations.AddField(
            model_name="photo",
            name="submission_hash",
            field=models.CharField(editable=False, max_length=64, null=True, unique=True),
        ),
    ]
