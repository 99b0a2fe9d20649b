"""Retention, reminders, erasing a patient, and restoring a backup."""
