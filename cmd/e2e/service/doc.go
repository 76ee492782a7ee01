// Package service tests `verbena up`: its life as a service, its reloads, and
// several nodes on loopback.
package service
