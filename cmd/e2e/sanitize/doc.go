// Package sanitize tests `verbena run --sanitize` on mistakes, and on correct programs that look like them.
package sanitize
