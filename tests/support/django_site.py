"""A library's catalogue in Django's admin. Run it with Django's Python, and give it a port and a database file."""

import sys

import django
from django.conf import settings
from django.core.management import call_command

CONTRIB = [
    f"django.contrib.{each}" for each in ("admin", "auth", "contenttypes", "sessions", "messages", "staticfiles")
]
settings.configure(
    DEBUG=True,
    SECRET_KEY="only for tests",
    ROOT_URLCONF="__main__",
    STATIC_URL="/static/",
    DEFAULT_AUTO_FIELD="django.db.models.AutoField",
    INSTALLED_APPS=[*CONTRIB, "__main__.Library"],
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": sys.argv[2]}},
    PASSWORD_HASHERS=["django.contrib.auth.hashers.MD5PasswordHasher"],  # the default one is slow on purpose
    MIDDLEWARE=[
        "django.contrib.sessions.middleware.SessionMiddleware",
        "django.middleware.csrf.CsrfViewMiddleware",
        "django.contrib.auth.middleware.AuthenticationMiddleware",
        "django.contrib.messages.middleware.MessageMiddleware",
    ],
    TEMPLATES=[
        {
            "BACKEND": "django.template.backends.django.DjangoTemplates",
            "APP_DIRS": True,
            "OPTIONS": {
                "context_processors": [
                    "django.template.context_processors.request",
                    "django.contrib.auth.context_processors.auth",
                    "django.contrib.messages.context_processors.messages",
                ]
            },
        }
    ],
)


def main():
    from django.apps import AppConfig

    global Library, urlpatterns

    class Library(AppConfig):
        name, label, verbose_name, path = "__main__", "library", "Library", "."

    django.setup()

    from django.contrib import admin
    from django.contrib.auth.models import User
    from django.db import connection, models
    from django.urls import path

    class Author(models.Model):
        name = models.CharField(max_length=50)

        def __str__(self):
            return self.name

    class Book(models.Model):
        title = models.CharField(max_length=50)
        author = models.ForeignKey(Author, models.CASCADE)
        summary = models.TextField()
        published = models.DateField()
        pages = models.IntegerField()
        binding = models.CharField(max_length=1, choices=[("h", "Hardback"), ("p", "Paperback")])
        in_print = models.BooleanField()
        translator = models.ForeignKey(Author, models.CASCADE, related_name="+", null=True, blank=True)

        def __str__(self):
            return self.title

    admin.site.register(Author, search_fields=["name"], ordering=["name"])
    admin.site.register(Book, radio_fields={"binding": admin.HORIZONTAL}, autocomplete_fields=["translator"])
    urlpatterns = [path("admin/", admin.site.urls)]

    call_command("migrate", verbosity=0)
    with connection.schema_editor() as editor:
        editor.create_model(Author)
        editor.create_model(Book)
    User.objects.create_superuser("ada", password="lovelace")
    Author.objects.bulk_create(Author(name=each) for each in ("Luigi Menabrea", "Ada Lovelace"))
    call_command("runserver", f"127.0.0.1:{sys.argv[1]}", use_reloader=False)


if __name__ == "__main__":
    main()
